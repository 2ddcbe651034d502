import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { appendFile, chmod, readdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Programs } from "../../../../agent/programs.ts";
import { Lvm } from "../../../../agent/storage/lvm/lvm.ts";
import { SystemDirectory } from "../../../../agent/storage/lvm/system-directory.ts";
import { run } from "../../../../cli/sandbox/run.ts";
import { startLoopGroup } from "../../../support/loop-group.ts";
import { needsRoot } from "../../../support/needs-root.ts";
import { loggedScope } from "../../../support/rig.ts";

describe("the LVM_SYSTEM_DIR of the agent's commands", () => {
  needsRoot();
  let group, logged, directory, locks;
  const fileOf = (name) => join(group.lvmSystemDir, name);
  /** As LVM reads it from the files alone. */
  const setting = async (name) => {
    const env = { ...group.env, LVM_SYSTEM_DIR: await directory.current() };
    return (await run("lvm", ["lvmconfig", "--typeconfig=full", name], { env })).trim().split("=")[1];
  };

  beforeEach(async () => {
    group = await startLoopGroup("settings");
    logged = loggedScope("lvm");
    locks = fileOf("lock");
    directory = new SystemDirectory(logged.scope.log, group.lvmSystemDir, locks);
  });
  afterEach(async () => {
    await logged.stop();
    await group.remove();
  });

  it("turns asynchronous I/O off, unless the node sets it", async () => {
    assert.equal(await setting("global/use_aio"), "0");
    await appendFile(fileOf("lvm.conf"), "global { use_aio = 1 }\n");
    assert.equal(await setting("global/use_aio"), "1");
  });

  it("follows the node's files as they come, change and go, also after it was itself removed", async () => {
    assert.equal(await setting("devices/issue_discards"), "0");
    await writeFile(fileOf("lvmlocal.conf"), "devices { issue_discards = 1 }\n");
    assert.equal(await setting("devices/issue_discards"), "1");
    await rm(fileOf("lvmlocal.conf"));
    assert.equal(await setting("devices/issue_discards"), "0");
    await rm(locks, { recursive: true });
    assert.equal(await setting("activation/monitoring"), "0");
    await rm(fileOf("lvm.conf"));
    assert.equal(await setting("devices/hints"), '"all"');
    assert.equal(await setting("global/use_aio"), "0");
  });

  it("is the node's own where other users could put an lvm.conf in its place", async () => {
    await chmod(locks, 0o777);
    assert.equal(await directory.current(), group.lvmSystemDir);
    assert.deepEqual(await readdir(locks), []);
    assert.match(logged.logs[0].err.message, /other users can write to/);
  });

  it("leaves the metadata's backups where the node keeps them by default", async () => {
    await run("sed", ["-i", "/backup_dir/d", fileOf("lvm.conf")]);
    await rm(fileOf("backup"), { recursive: true });
    const lvm = await Lvm.open(new Programs(logged.scope, group.env, 60_000), logged.scope.log);
    lvm.see({ only: group.devices, extra: [], excluded: [], files: [] });
    await lvm.write({ name: "vgchange", options: ["--addtag=seen"], operands: [group.vgName] });
    assert.ok((await lvm.read()).groups[0].tags.includes("seen"));
    assert.ok(existsSync(fileOf(`backup/${group.vgName}`)));
    assert.match((await readdir(locks)).join(), /^nodeward-/);
  });
});
