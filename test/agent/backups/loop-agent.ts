import { startBackups } from "../../../agent/backups/backups.ts";
import { keepHeapSmall } from "../../../agent/small-heap.ts";
import { stayConnected } from "../../../agent/stream/connection.ts";
import { HubLink } from "../../../agent/stream/stream.ts";
import { systemClock } from "../../../kube/clock.ts";
import { createLogger } from "../../../kube/log.ts";
import { Scope } from "../../../kube/scope.ts";
import { LoopVolumes } from "./loop-volumes.ts";

/** The agent's stream and its backups, on loop files. */
export async function startLoopAgent(scope: Scope, volumes: LoopVolumes, options) {
  const link = new HubLink(scope);
  await volumes.sweep();
  await startBackups({ scope, link, nodeName: options.nodeName }, volumes, options);
  stayConnected(scope, link, { ...options, agentId: options.nodeName, evictionGracePeriodMs: 1000 });
}

// As a process of its own, it can be killed and measured. JSON has no Infinity.
if (process.send && process.argv[1].endsWith("loop-agent.ts")) {
  keepHeapSmall();
  process.on("disconnect", () => process.exit(1));
  const options = JSON.parse(process.argv[3], (_, value) => value ?? Number.POSITIVE_INFINITY);
  void startLoopAgent(new Scope(createLogger("error"), systemClock), new LoopVolumes(process.argv[2]), options);
}
