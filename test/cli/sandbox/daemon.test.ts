import assert from "node:assert/strict";
import { copyFile } from "node:fs/promises";
import { birthOf, Daemon } from "../../../cli/sandbox/daemon.ts";
import { atEnd, scratchDirectory } from "../../support/clean-up.ts";
import { eventually } from "../../support/wait.ts";

async function startScript(script: string) {
  const dir = await scratchDirectory();
  const daemon = new Daemon(dir, "script");
  atEnd(() => daemon.kill());
  await daemon.start({ program: "sh", args: ["-c", script] });
  return { dir, daemon };
}

describe("a sandbox's background process", () => {
  it("is found by a later command, and killed together with the commands it runs", async () => {
    const { dir, daemon } = await startScript("sleep 600 & echo $!; wait");
    const child = Number(await eventually(() => /^\d+\n/.exec(daemon.log())[0]));
    const { pid } = daemon;
    assert.notEqual(birthOf(child), "");
    await Promise.all(Daemon.allIn(dir).map((found) => found.kill()));
    assert.equal(birthOf(pid), "");
    await eventually(() => assert.equal(birthOf(child), ""));
  });

  it("is not mistaken for another process that now has its pid", async () => {
    const { daemon: dead } = await startScript("exec sleep 600");
    const birth = birthOf(dead.pid);
    dead.signal("SIGKILL");
    await eventually(() => assert.equal(dead.pid, undefined));
    // Births are counted in ticks of 10 ms. No pid comes round again within one, but this test could be that quick.
    const other = await eventually(async () => {
      const { daemon } = await startScript("exec sleep 600");
      assert.notEqual(birthOf(daemon.pid), birth);
      return daemon;
    });
    await copyFile(other.pidFile, dead.pidFile);
    await dead.kill();
    assert.notEqual(other.pid, undefined);
  });

  it("is reported with the end of its log once it has ended", async () => {
    const { daemon } = await startScript("echo port in use >&2; exit 1");
    await eventually(() => assert.throws(() => daemon.assertRunning(), /script has ended.*port in use/s));
  });
});
