import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { maintenanceAnnotations } from "../../api/maintenance.ts";
import { rebootAnnotations, rebootRequestName, rebootRequestor } from "../../api/maintenance-reboots.ts";
import { objectKey } from "../../api/object.ts";
import { maintenanceConditions } from "../../api/reasons/nodes.ts";
import { requestPolicyConditions } from "../../api/reasons/policies.ts";
import type { KubeClient } from "../../kube/client.ts";
import { nodes } from "../../kube/nodes.ts";
import { withClient } from "../client.ts";
import type { Connection } from "../connection.ts";
import { printNote, printResult } from "../output.ts";
import {
  createOrUpdate,
  followRequest,
  notesOf,
  preparationLines,
  type RequestFlags,
  specOf,
  summaryOf,
} from "./maintenance.ts";
import { describePlan, planOf } from "./overview.ts";

export type RebootFlags = Omit<RequestFlags, "requestor" | "drain">;

const { rebooted } = requestPolicyConditions;

function linesOf(request: NodeMaintenance): string[] {
  const said = rebooted.find(request.status?.conditions);
  const held = maintenanceConditions.released.find(request.status?.conditions);
  if (!said) return preparationLines(request);
  return [`${said.reason}: ${said.message}`, ...(held?.status === "False" ? [held.message] : [])];
}

/** No second order is given under one request. */
function refuseIfLost(request: NodeMaintenance | undefined): void {
  if (!request || rebooted.find(request.status?.conditions)?.reason !== "NotReturned") return;
  const { nodeName } = request.spec;
  const override = `nodeward maintenance finish ${nodeName} --force`;
  throw new Error(
    `node ${nodeName} has not come back from its reboot, and stays cordoned until it does, or until: ${override}`,
  );
}

async function awaitReboot(client: KubeClient, request: NodeMaintenance, flags: RebootFlags): Promise<void> {
  const { nodeName: name } = request.spec;
  const bootID = async (): Promise<string | undefined> => (await client.get(nodes, { name }))?.status?.nodeInfo?.bootID;
  const before = await bootID();
  let wasSeen = false;
  await followRequest(client, request, {
    timeoutMs: flags.timeout,
    output: flags.output,
    linesOf,
    resultOf(now) {
      const said = rebooted.find(now?.status?.conditions);
      wasSeen ||= said?.status === "True";
      refuseIfLost(now);
      return now === undefined;
    },
  });
  // A watch that was broken meanwhile has missed the condition.
  if (!wasSeen && [before, undefined].includes(await bootID())) {
    throw new Error(`the request was deleted before node ${name} had rebooted`);
  }
  printNote(flags, `Node ${name} has rebooted, and has been given back.`);
}

/** The hub is asked first. It refuses if it would not carry the reboot out, and the node is then not drained for nothing. */
export async function rebootNode(connection: Connection, node: string, given: RebootFlags): Promise<void> {
  const flags = { ...given, requestor: rebootRequestor, drain: true };
  const plan = await planOf(connection, node, flags);
  if (flags.dryRun) return printResult(flags, plan, describePlan);
  const annotations = { ...notesOf(flags), [maintenanceAnnotations.neverExpire]: "true" };
  const metadata = { name: rebootRequestName(node), namespace: await connection.hubNamespace(), annotations };
  await withClient(connection.cluster(), async (client) => {
    // One that a policy made becomes the user's, and no longer ends when its file goes.
    const request = await createOrUpdate(client, { metadata, spec: specOf(node, flags) }, [rebootAnnotations.policy]);
    refuseIfLost(request);
    printResult(flags, summaryOf(request), () => `Requested a reboot of ${node} as ${objectKey(request.metadata)}.`);
    if (flags.wait || flags.timeout !== undefined) await awaitReboot(client, request, flags);
  });
}
