// proto/ holds the gRPC contracts. The .proto files are loaded here as the programs start, and `npm run generate` writes
// their types to generated/. Begin with stream.ts for the agents' stream, and with status-service.ts for StatusService.

import { fileURLToPath } from "node:url";
import type { ServiceDefinition } from "@grpc/grpc-js";
import { loadSync, type PackageDefinition } from "@grpc/proto-loader";

// The bundle's files lie one folder deep, as this one does, so the path holds for both.
const protoDir = fileURLToPath(new URL("../proto", import.meta.url));

export function loadProto(file: string): PackageDefinition {
  return loadSync(file, { includeDirs: [protoDir], longs: String, enums: String, defaults: true });
}

export function loadAgentService(): ServiceDefinition {
  return loadProto("agent.proto")["nodeward.v1.AgentService"] as ServiceDefinition;
}

export function loadStatusService(): ServiceDefinition {
  return loadProto("status.proto")["nodeward.v1.StatusService"] as ServiceDefinition;
}

/** With fields named as the files name them, for reflection. */
export function loadAsWritten(files: string[]): PackageDefinition {
  return loadSync(files, { includeDirs: [protoDir], keepCase: true });
}

/** Both ends ping, so that a dead peer is noticed. Shorter intervals cost a large hub noticeable CPU. */
export const keepalive = { "grpc.keepalive_time_ms": 30_000, "grpc.keepalive_timeout_ms": 10_000 };
