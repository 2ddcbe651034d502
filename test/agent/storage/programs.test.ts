import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { open, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Programs } from "../../../agent/programs.ts";
import { scratchDirectory } from "../../support/clean-up.ts";
import { loggedScope } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";

describe("storage's programs", () => {
  let clock, programs, stop, dir, gate;
  const waitAtGate = (mark) => `: > ${dir}/${mark}; while [ -e ${gate} ]; do sleep 0.02; done`;

  beforeEach(async () => {
    clock = skippingClock();
    const logged = loggedScope("programs", clock);
    stop = logged.stop;
    programs = new Programs(logged.scope, { PATH: process.env.PATH, LC_ALL: "de_DE.UTF-8" }, 600_000);
    dir = await scratchDirectory();
    gate = join(dir, "gate");
    await writeFile(gate, "");
  });
  afterEach(async () => {
    await rm(gate, { force: true });
    await stop();
  });

  it("run with no shell, in the C locale", async () => {
    assert.equal(await programs.run("echo", ["$(id); *"]), "$(id); *\n");
    assert.equal(await programs.run("printenv", ["LC_ALL"]), "C\n");
  });

  it("take a secret that is in neither their command line, their environment nor their error", async () => {
    const stdin = "open sesame\n";
    assert.equal(await programs.run("cat", [], { stdin }), stdin);
    assert.doesNotMatch(await programs.run("cat", ["/proc/self/cmdline", "/proc/self/environ"], { stdin }), /sesame/);
    await assert.rejects(programs.run("sh", ["-c", 'echo "bad key $(cat)" >&2; exit 1'], { stdin }), {
      message: "sh: bad key [secret]",
    });
    assert.equal(await programs.run("true", [], { stdin: "unread".repeat(100_000) }), "");
  });

  it("keep a file that they are given after the agent has closed it, and are done only when they exit", async () => {
    await writeFile(join(dir, "file"), "held");
    const stdin = await open(join(dir, "file"));
    const output = programs.run("sh", ["-c", `echo '"v" created.'; ${waitAtGate("started")}; cat`], { stdin });
    await eventually(() => assert.ok(existsSync(join(dir, "started"))));
    await stdin.close();
    await rm(gate);
    assert.equal(await output, '"v" created.\nheld');
  });

  it("are all in the agent's image", async () => {
    const listed = /gather-programs\.sh \/image \\\n([^&]*)/.exec(await readFile("Dockerfile.agent", "utf8"))[1];
    const used = new Set<string>();
    for (const file of (await readdir("agent", { recursive: true })).filter((name) => name.endsWith(".ts")))
      for (const [, name] of (await readFile(join("agent", file), "utf8")).matchAll(/\.run\(\s*"([^"]+)"/g))
        used.add(name);
    assert.ok(used.has("lvm"));
    assert.deepEqual(
      [...used].filter((name) => !listed.split(/\s+/).includes(name)),
      [],
    );
  });

  it("run at most eight at a time", async () => {
    const runs = Array.from({ length: 12 }, (_, at) => programs.run("sh", ["-c", waitAtGate(`started-${at}`)]));
    const started = async () => (await readdir(dir)).length - 1;
    await eventually(async () => assert.ok((await started()) >= 8));
    assert.equal(await started(), 8);
    await rm(gate);
    assert.equal((await Promise.all(runs)).length, 12);
  });

  it("hand over more output than they would keep, line by line", async () => {
    let length = 0;
    await programs.run("sh", ["-c", 'yes "$(printf %65535s)" | head -n 2200'], {
      onLine: (line) => (length += line.length + 1),
    });
    assert.equal(length, 2200 * 65536);
  });

  it("let a writer that puts SIGTERM off finish, past its deadline and before the agent ends", async () => {
    const script = `trap '' TERM; ${waitAtGate("started")}; : > ${dir}/finished`;
    const slow = programs.run("sh", ["-c", script], { writes: true, mustFinish: true });
    await eventually(() => assert.ok(existsSync(join(dir, "started"))));
    clock.skip(600_000);
    await assert.rejects(slow, { reason: "Timeout" });
    await assert.rejects(programs.run("true", []), { reason: "Stuck" });
    const stopped = stop().then(() => existsSync(join(dir, "finished")));
    await rm(gate);
    assert.equal(await stopped, true);
  });

  it("start nothing while a write that could not be killed may still act", async () => {
    // In a session of its own, the helper is out of the kill's reach.
    const hung = programs.run("sh", ["-c", `setsid sh -c '${waitAtGate("started")}' & wait`], { writes: true });
    await eventually(() => assert.ok(existsSync(join(dir, "started"))));
    clock.skip(600_000);
    await assert.rejects(hung, { reason: "Timeout" });
    await assert.rejects(programs.run("true", []), { reason: "Stuck" });
    await rm(gate);
    await eventually(() => programs.run("true", []));
  });
});
