import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { Metadata } from "@grpc/grpc-js";
import { tokenAudience } from "../../api/names.ts";
import { nodeAgents } from "../../api/resources.ts";
import { openChannel } from "../../proto/channel.ts";
import { loadAgentService } from "../../proto/load.ts";
import { protocolVersion, rescanKind } from "../../proto/stream.ts";
import { atEnd } from "./clean-up.ts";
import { type TestControlPlane, uniqueName } from "./control-plane.ts";
import { eventually } from "./wait.ts";

export function bearing(token: string | undefined): Metadata {
  const metadata = new Metadata();
  if (token !== undefined) metadata.set("authorization", `Bearer ${token}`);
  return metadata;
}

/** Keeps what a streaming call brings. `ended` gives its status. */
export function recorded(call) {
  const messages = [];
  call.on("data", (message) => messages.push(message)).on("error", () => {});
  const items = (kind: string) => messages.flatMap((message) => message.items).filter((item) => item.kind === kind);
  const isComplete = (kind: string) => messages.some((message) => message.completeKinds.includes(kind));
  return {
    call,
    messages,
    items,
    isComplete,
    completes: (kind: string) => eventually(() => assert.ok(isComplete(kind), `no end marker for ${kind}`)),
    /** The last thing said about an item. */
    latest: (kind: string, name: string) => items(kind).findLast((item) => item.name === name),
    ended: new Promise<{ code: number; details: string }>((resolve) => call.on("status", resolve)),
  };
}

/** A real call of AgentService.Connect that says only what the test writes. */
export async function openStream(plane: TestControlPlane, hub: { address: string }, token: string | undefined) {
  const channel = openChannel(hub.address, await readFile(plane.caFile));
  const { path, requestSerialize, responseDeserialize } = loadAgentService().Connect;
  const call = channel.makeBidiStreamRequest(path, requestSerialize, responseDeserialize, bearing(token));
  return {
    ...recorded(call),
    hello: (node: string, changes = {}) =>
      call.write({ hello: { protocolVersion, node, agentId: node, version: "scripted", keepsData: true, ...changes } }),
    stop: atEnd(async () => {
      call.cancel();
      channel.close();
    }),
  };
}

/** Such a stream for a Node, once the node is enrolled. It answers rescans by itself, until `freeze` is called. */
export async function scriptedAgent(
  plane: TestControlPlane,
  hub: { address: string },
  node = uniqueName("node"),
  hello = {},
) {
  await plane.createNode(node);
  const stream = await openStream(plane, hub, await plane.issueToken({ node, audience: tokenAudience }));
  const answer = ({ items }) => {
    const rescans = items.filter(({ kind }) => kind === rescanKind);
    if (rescans.length > 0) stream.call.write({ items: rescans.map(({ kind, name, gone }) => ({ kind, name, gone })) });
  };
  stream.call.on("data", answer);
  stream.hello(node, hello);
  await eventually(async () => {
    assert.notEqual(stream.messages.length, 0);
    const conditions = (await plane.client.get(nodeAgents, { name: node }))?.status?.conditions ?? [];
    assert.ok(conditions.some(({ type, status }) => type === "WorkNamespaceReady" && status === "True"));
  });
  return { ...stream, node, freeze: () => void stream.call.off("data", answer) };
}

export function configMapWork(node: string, name: string, data: Record<string, string> = {}) {
  const manifests = [{ apiVersion: "v1", kind: "ConfigMap", metadata: { name, namespace: node }, data }];
  return { metadata: { name, namespace: node }, spec: { workload: { manifests } } };
}

/** What an agent reports of a record whose work is missing and whose grace period has run out. */
export function evictionReport(work: string, startTime = "2026-01-01T00:00:00Z", message = "due") {
  const facts = {
    work,
    reason: "WorkMissing",
    startTime,
    deadline: startTime,
    deletesObjects: true,
    due: true,
    message,
  };
  return { kind: "Eviction", name: `record-${work}`, revision: startTime, eviction: facts };
}
