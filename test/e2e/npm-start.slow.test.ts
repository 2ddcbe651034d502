import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { readdir, symlink } from "node:fs/promises";
import { join } from "node:path";
import { shellWord } from "../../api/printable.ts";
import { birthOf, Daemon } from "../../cli/sandbox/daemon.ts";
import { loopDevicesUnder } from "../../cli/sandbox/loop-devices.ts";
import { findExecutable, pathDirectories, run } from "../../cli/sandbox/run.ts";
import { atEnd, scratchDirectory } from "../support/clean-up.ts";
import { testPrograms } from "../support/control-plane.ts";
import { needsRoot } from "../support/needs-root.ts";
import { builtCommand, sandboxDirectory } from "../support/sandbox.ts";
import { eventually } from "../support/wait.ts";

const tour = [process.execPath, "--import=tsx", "scripts/start.ts"];

/** An empty home, and a PATH with the control plane and the named programs only. */
async function bareEnvironment(programs: string[]) {
  await builtCommand();
  const [HOME, PATH, NODEWARD_DIR] = [await scratchDirectory(), await scratchDirectory(), await sandboxDirectory()];
  const others = programs.map((name) => [name, findExecutable(name, pathDirectories(process.env))]);
  for (const [name, path] of [...Object.entries(await testPrograms()), ...others])
    await symlink(path, join(PATH, name));
  return { HOME, PATH, NODEWARD_DIR, NODEWARD_EVICTION_GRACE_PERIOD: "1s" };
}

describe("the tour of npm start", function () {
  this.timeout(120_000);

  describe("without a terminal", () => {
    needsRoot();

    it("shows the main job and exits, leaving nothing, in the user's home either", async () => {
      const bare = await bareEnvironment([]);
      const env = { ...bare, PATH: `${bare.PATH}:${process.env.PATH}` };
      const output = await run(tour[0], tour.slice(1), { env, timeoutMs: 100_000 });
      assert.match(
        output,
        /node-3 +True.*Applied and Available.*reports 1 GiB.*reports 2 GiB.*is evicted.*KUBECONFIG=/s,
      );
      assert.ok(!existsSync(env.NODEWARD_DIR));
      assert.deepEqual(await loopDevicesUnder(env.NODEWARD_DIR), []);
      assert.deepEqual(await readdir(env.HOME), []);
    });
  });

  it("says why storage is off without LVM, stays up on a terminal, and cleans up at Ctrl-C", async () => {
    const env = await bareEnvironment(["script"]);
    const terminal = spawn("script", ["-qec", `exec ${tour.map(shellWord).join(" ")}`, "/dev/null"], { env });
    const exited = once(terminal, "exit");
    atEnd(() => terminal.kill());
    let output = "";
    terminal.stdout.on("data", (chunk) => {
      output += chunk;
    });
    const ending = /Press Ctrl-C.*\s+(http:\S+)\s+$/;
    await eventually(() => assert.match(output, ending), { timeoutMs: 100_000 });
    assert.match(await (await fetch(ending.exec(output)[1])).text(), /<title>Nodeward/);
    assert.match(output, /Storage is off: (lvm is not on PATH|.*need root).*is evicted/s);
    const pids = Daemon.allIn(env.NODEWARD_DIR).flatMap(({ pid }) => pid ?? []);
    assert.equal(pids.length, 8);

    terminal.stdin.write("\x03");
    assert.deepEqual(await exited, [0, null]);
    assert.deepEqual(pids.filter(birthOf), []);
    assert.ok(!existsSync(env.NODEWARD_DIR));
  });
});
