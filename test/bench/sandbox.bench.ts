import { cleanUpAll } from "../support/clean-up.ts";
import { testPrograms } from "../support/control-plane.ts";
import { builtCommand, upSandbox } from "../support/sandbox.ts";

// How long a warm `nodeward sandbox up` takes: the programs are installed and the command is built.

const runs = 5;
const limitSeconds = 20;

try {
  await Promise.all([testPrograms(), builtCommand()]);
  const seconds: number[] = [];
  for (let run = 1; run <= runs; run++) {
    const startedAt = performance.now();
    const sandbox = await upSandbox(["--nodes", "3"]);
    seconds.push((performance.now() - startedAt) / 1000);
    console.log(`run ${run}: ${seconds.at(-1).toFixed(1)} s, storage ${sandbox.nodes[0].volumeGroup ? "on" : "off"}`);
    await sandbox.command("down");
  }
  seconds.sort((a, b) => a - b);
  const [median, slowest] = [seconds[Math.floor(runs / 2)], seconds.at(-1)];
  console.log(`3 nodes: median ${median.toFixed(1)} s, slowest ${slowest.toFixed(1)} s, limit ${limitSeconds} s`);
  if (slowest >= limitSeconds) process.exitCode = 1;
} finally {
  await cleanUpAll();
}
