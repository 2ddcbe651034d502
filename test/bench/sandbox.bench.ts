import { testPrograms } from "../support/control-plane.ts";
import { builtCommand, upSandbox } from "../support/sandbox.ts";
import { median } from "./support/measure.ts";
import { benchmark, figure, progress } from "./support/report.ts";

// How long a warm `nodeward sandbox up` takes: the programs are installed and the command is built.

const runs = 5;
const limitSeconds = 20;

await benchmark(async () => {
  await Promise.all([testPrograms(), builtCommand()]);
  const seconds: number[] = [];
  for (let run = 1; run <= runs; run++) {
    const startedAt = performance.now();
    const sandbox = await upSandbox(["--nodes", "3"]);
    seconds.push((performance.now() - startedAt) / 1000);
    progress(`run ${run}: ${seconds.at(-1).toFixed(1)} s, storage ${sandbox.nodes[0].volumeGroup ? "on" : "off"}`);
    await sandbox.command("down");
  }
  figure("3 nodes: median", median(seconds), "s");
  figure("3 nodes: slowest", Math.max(...seconds), "s", { limit: limitSeconds });
});
