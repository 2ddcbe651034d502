import { setTimeout as sleep } from "node:timers/promises";
import { manifestWorks } from "../../api/resources.ts";
import { configMaps } from "../../kube/built-in.ts";
import { startControlPlane, uniqueName } from "../support/control-plane.ts";
import { runAgentProgram, runReplica, startService } from "../support/replicas.ts";
import { configMapWork } from "../support/scripted-agent.ts";
import { eventually } from "../support/wait.ts";
import { median, timed } from "./support/measure.ts";
import { benchmark, figure, progress } from "./support/report.ts";

// From a signal to the leader until the agent has applied a work that only its successor can have sent. The Service
// follows the EndpointSlice half a second late, and a leader that is killed or paused closes no connection.

const runs = Number(process.env.BENCH_FAILOVERS ?? 3);
const limitSeconds = { SIGTERM: 3, SIGKILL: 20, SIGSTOP: 20 };
const node = "node-1";

await benchmark(async () => {
  const plane = await startControlPlane();
  const service = await startService(plane, 500);
  let leader = await runReplica(plane, uniqueName("hub"));
  await (await runAgentProgram(plane, node, service.address)).says("connected to hub");

  async function deliver() {
    const { metadata } = await eventually(() =>
      plane.client.create(manifestWorks, configMapWork(node, uniqueName("w"))),
    );
    await eventually(async () => (await plane.client.get(configMaps, metadata)).metadata, { pauseMs: 20 });
  }

  for (const [signal, limit] of Object.entries(limitSeconds)) {
    const seconds: number[] = [];
    for (let run = 0; run < runs; run++) {
      progress(`${signal}, run ${run + 1} of ${runs}`);
      await deliver();
      const follower = await runReplica(plane, uniqueName("hub"));
      // So that the signal falls anywhere between two renewals.
      await sleep(1000 + Math.random() * 2000);
      service.silent = signal !== "SIGTERM";
      const elapsedMs = await timed(async () => {
        leader.child.kill(signal);
        await follower.says("hub serving");
        await deliver();
      });
      seconds.push(elapsedMs / 1000);
      await leader.stop("SIGKILL");
      leader = follower;
    }
    figure(`${signal}: median`, median(seconds), "s");
    figure(`${signal}: slowest`, Math.max(...seconds), "s", { limit });
  }
});
