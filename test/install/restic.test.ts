import assert from "node:assert/strict";
import { once } from "node:events";
import { readdir, readFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { resticVersion } from "../../cli/sandbox/programs.ts";
import { run } from "../../cli/sandbox/run.ts";
import { atEnd, scratchDirectory } from "../support/clean-up.ts";

const script = "scripts/image/install-restic.sh";

describe("the images' restic", () => {
  it("is the version that tests run, and that the manual names", async () => {
    assert.ok((await readFile(script, "utf8")).includes(`\nversion=${resticVersion}\n`));
    assert.ok((await readFile("docs/images.md", "utf8")).includes(` ${resticVersion},`));
  });

  it("is not installed from a download that has another checksum", async () => {
    const server = createServer((_, response) => response.end("something else")).listen(0, "127.0.0.1");
    atEnd(() => server.close());
    await once(server, "listening");
    // These take the place of the machine's own, which may have that restic or lack dpkg.
    const base = 'restic() { return 127; }; dpkg() { echo amd64; }; . "$0"';
    const [mirror, dir] = [`http://127.0.0.1:${(server.address() as AddressInfo).port}`, await scratchDirectory()];
    await assert.rejects(
      run("sh", ["-c", base, script, mirror, dir]),
      /_linux_amd64\.bz2 has sha256 \w{64}, but \w{64} is pinned/,
    );
    assert.deepEqual(await readdir(dir), []);
  });
});
