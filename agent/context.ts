import type { KubeClient } from "../kube/client.ts";
import type { Scope } from "../kube/scope.ts";
import type { HubLink } from "./stream/stream.ts";

/** What every feature of the agent is given. */
export interface AgentContext {
  scope: Scope;
  client: KubeClient;
  link: HubLink;
  nodeName: string;
  agentId: string;
}
