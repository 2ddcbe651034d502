import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { findPrograms, sandboxPrograms } from "../../../cli/sandbox/programs.ts";
import { kubernetesVersion, officialReleases } from "../../../cli/sandbox/releases.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { scratchDirectory } from "../../support/clean-up.ts";

async function writeProgram(path: string, script = "true") {
  await mkdir(dirname(path), { recursive: true });
  await writeFile(path, `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return path;
}

describe("finding the control plane's programs", () => {
  let dir: string;
  let cache: string;
  let requests: string[];
  const archives = new Map<string, Buffer>();
  const server = createServer((request, response) => {
    requests.push(request.url);
    const [, manner, name] = request.url.split("/");
    const archive = archives.get(name);
    if (manner === "moved") response.writeHead(302, { location: `/whole/${name}` }).end();
    else if (manner === "whole") response.end(archive);
    else if (manner === "altered") response.end(Buffer.concat([archive, Buffer.alloc(1)]));
    else if (manner !== "cut") response.writeHead(404).end();
    else response.writeHead(200, { "content-length": archive.length }).write("x", () => response.destroy());
  });

  /** The official releases' layout and algorithms, with archives of our own on a local server. */
  const localReleases = (manner: string) =>
    officialReleases("linux", "x64").map((release, index) => ({
      ...release,
      url: `http://127.0.0.1:${server.address().port}/${manner}/${index}`,
      checksum: createHash(release.algorithm)
        .update(archives.get(`${index}`))
        .digest("hex"),
    }));

  const find = (releases = []) => {
    const env = { KUBEBUILDER_ASSETS: join(dir, "assets"), PATH: join(dir, "path"), XDG_CACHE_HOME: dir };
    return findPrograms(sandboxPrograms, { env, releases, progress: () => {} });
  };

  before(async () => {
    const source = await scratchDirectory();
    for (const [index, { members }] of officialReleases("linux", "x64").entries()) {
      for (const member of members) await writeProgram(join(source, member), `echo ${member}`);
      await run("tar", ["-czf", join(source, "archive"), "-C", source, ...members]);
      archives.set(`${index}`, await readFile(join(source, "archive")));
    }
    await once(server.listen(0, "127.0.0.1"), "listening");
  });
  after(() => {
    server.closeAllConnections();
    server.close();
  });
  beforeEach(async () => {
    dir = await scratchDirectory();
    cache = join(dir, "nodeward", kubernetesVersion);
    requests = [];
  });

  it("prefers KUBEBUILDER_ASSETS to PATH, and PATH to the cache", async () => {
    for (const name of sandboxPrograms) await writeProgram(join(cache, name));
    await writeProgram(join(dir, "path", "kube-apiserver"));
    const expected = {
      "kube-apiserver": await writeProgram(join(dir, "assets", "kube-apiserver")),
      "kube-controller-manager": await writeProgram(join(dir, "path", "kube-controller-manager")),
      "kube-scheduler": join(cache, "kube-scheduler"),
      kubectl: await writeProgram(join(dir, "assets", "kubectl")),
      etcd: join(cache, "etcd"),
    };
    assert.deepEqual(await find(), expected);
  });

  it("takes the kubectl that came with the cached API server, not one on PATH", async () => {
    for (const name of sandboxPrograms) await writeProgram(join(cache, name));
    await writeProgram(join(dir, "path", "kubectl"));
    assert.equal((await find()).kubectl, join(cache, "kubectl"));
  });

  it("asks a conda client for what is missing, from conda-forge alone", async () => {
    for (const name of ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"])
      await writeProgram(join(cache, name));
    const conda = `PATH=/usr/bin:/bin; echo "$@" > ${dir}/asked; mkdir -p "$5/bin"; cp "$0" "$5/bin/etcd"`;
    await writeProgram(join(dir, "path", "mamba"), conda);
    assert.equal((await find(localReleases("whole"))).etcd, join(cache, "etcd"));
    assert.match(await readFile(join(dir, "asked"), "utf8"), / --override-channels -c conda-forge etcd\n$/);
    assert.deepEqual(requests, []);
  });

  it("downloads the releases it needs when conda fails, following redirects, and only once", async () => {
    await writeProgram(join(dir, "path", "conda"), "exit 1");
    const programs = await find(localReleases("moved"));
    assert.equal(await run(programs["kube-apiserver"], []), "kubernetes/server/bin/kube-apiserver\n");
    assert.deepEqual((await readdir(cache)).sort(), [...sandboxPrograms].sort());
    assert.deepEqual(await find(localReleases("moved")), programs);
    assert.deepEqual(requests, ["/moved/0", "/whole/0", "/moved/1", "/whole/1"]);
  });

  for (const [manner, message] of Object.entries({
    altered: /has sha512 \w+, but \w+ is pinned/,
    cut: /cannot download http:\S+\/cut\/0/,
    absent: /cannot download .*HTTP 404/,
  })) {
    it(`installs nothing from an archive that is ${manner}, and says why`, async () => {
      await assert.rejects(find(localReleases(manner)), message);
      assert.deepEqual(await readdir(cache), []);
    });
  }

  it("names what is missing and what conda said, where there is no release to fall back on", async () => {
    await writeProgram(join(dir, "path", "micromamba"), "echo no such package >&2; exit 1");
    await assert.rejects(
      find(officialReleases("darwin", "arm64")),
      /cannot find or install kube-apiserver.*no such package/s,
    );
  });
});
