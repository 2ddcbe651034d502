import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { formatDuration } from "../../api/duration.ts";
import { sha256 } from "../../api/names.ts";
import { version } from "../../api/version.ts";
import type { Hello } from "../../proto/generated/agent.ts";
import { protocolVersion } from "../../proto/stream.ts";

export interface HelloOptions {
  nodeName: string;
  agentId: string;
  evictionGracePeriodMs: number;
  hostRoot?: string;
}

/** Only a digest leaves the node, as the id itself is meant to stay private. */
async function machineIdUnder(root: string): Promise<string> {
  const id = (await readFile(join(root, "etc/machine-id"), "utf8").catch(() => "")).trim();
  return /^[0-9a-f]{32}$/.test(id) ? sha256(`nodeward ${id}`).slice(0, 32) : "";
}

export async function helloOf({ nodeName, agentId, evictionGracePeriodMs, hostRoot }: HelloOptions): Promise<Hello> {
  return {
    protocolVersion,
    node: nodeName,
    agentId,
    version,
    machineId: await machineIdUnder(hostRoot ?? "/"),
    gracePeriod: Number.isFinite(evictionGracePeriodMs) ? formatDuration(evictionGracePeriodMs) : "off",
  };
}
