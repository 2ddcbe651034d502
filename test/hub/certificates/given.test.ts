import assert from "node:assert/strict";
import { appendFile, copyFile, readFile } from "node:fs/promises";
import { join } from "node:path";
import { createAuthority } from "../../../cli/sandbox/certificates.ts";
import { followFiles, readServingFiles } from "../../../hub/certificates/certificate-files.ts";
import { scratchDirectory } from "../../support/clean-up.ts";
import { loggedScope } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";

describe("a certificate that the hub is given", () => {
  let dir, files, authority, clock, logged, certificate;

  async function install(from) {
    await from.issue(join(dir, "tls"));
    await copyFile(from.caFile, files.tlsCaFile);
    return readServingFiles(files);
  }
  const soon = (assertion) =>
    eventually(() => {
      clock.skip(2000);
      assertion();
    });

  beforeEach(async () => {
    dir = await scratchDirectory();
    files = { tlsCertFile: join(dir, "tls.crt"), tlsKeyFile: join(dir, "tls.key"), tlsCaFile: join(dir, "ca.crt") };
    authority = await createAuthority(join(dir, "first.crt"));
    await install(authority);
    clock = skippingClock();
    logged = loggedScope("hub", clock);
    certificate = await followFiles(logged.scope, files);
  });
  afterEach(() => logged.stop());

  it("is replaced when the files are, but not by files that do not fit together", async () => {
    const first = certificate.current;
    await copyFile((await authority.issue(join(dir, "other"))).certFile, files.tlsCertFile);
    await soon(() => assert.match(logged.logged("certificate not reloaded").at(-1).problem, /is not the key of/));
    assert.equal(certificate.current, first);
    const next = await install(authority);
    await soon(() => assert.deepEqual(certificate.current, next));
  });

  it("waits, if it is from a new CA, while both CAs are published", async () => {
    const first = certificate.current;
    const next = await install(await createAuthority(join(dir, "second.crt")));
    await soon(() => assert.deepEqual(certificate.current, { ...first, ca: first.ca + next.ca }));
    clock.skip(5 * 60_000);
    await soon(() => assert.deepEqual(certificate.current, next));
  });

  it("is refused with the CA of another, and has no key published that lies in the CA's file", async () => {
    const { caFile } = await createAuthority(join(dir, "second.crt"));
    await assert.rejects(readServingFiles({ ...files, tlsCaFile: caFile }), /--tls-ca-file \S+ is not the CA of/);
    await appendFile(files.tlsCaFile, await readFile(files.tlsKeyFile));
    assert.equal((await readServingFiles(files)).ca, await readFile(authority.caFile, "utf8"));
  });
});
