import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { tokenAudience } from "../../../api/names.ts";
import { parseQuantity } from "../../../api/quantity.ts";
import { groupConditions, volumeConditions } from "../../../api/reasons/storage.ts";
import { externalSource, storageAnnotations } from "../../../api/storage-names.ts";
import { openChannel } from "../../../proto/channel.ts";
import { loadAgentService } from "../../../proto/load.ts";
import * as stream from "../../../proto/stream.ts";
import { bearing } from "../../support/scripted-agent.ts";

const { groupKind, volumeKind, snapshotKind, moveSenderKind, moveReceiverKind } = stream;
const emptyKinds = [stream.orphanKind, stream.storageHealthKind, stream.evictionKind];
const extentBytes = 2 ** 22;
const { path, requestSerialize, responseDeserialize } = loadAgentService().Connect;
let nextPort = 20_000;

/**
 * A node for the hub's side of a move. It speaks the real stream and keeps to move.proto, but its volumes are lists of
 * records in memory, and it copies them straight to the `fleet`'s other nodes. It connects again by itself.
 */
export async function scriptedNode(plane, hub, name: string, { fleet, sizeBytes }) {
  const [token, ca] = await Promise.all([
    plane.issueToken({ node: name, audience: tokenAudience }),
    readFile(plane.caFile),
  ]);
  const desired = new Map();
  let [call, sent, isOn] = [undefined, undefined, false];
  let connecting: Promise<unknown> | undefined;
  const node = {
    name,
    sizeBytes,
    port: nextPort++,
    /** By name: `{ group, pool, sizeBytes, uuid, records, incomplete, fence, mounted, users }`. */
    volumes: new Map(),
    /** By target, the last digest that its receiver was brought level at, with the revision. */
    verified: new Map(),
    /** The phase at which its senders stand still. */
    pauseAt: "",
    /** What its senders say in place of working. */
    problem: undefined,
    /** Changes what its receivers read back. */
    corrupts: false,
    /** Its receivers do not complete their volumes. */
    isStuck: false,
    items: (kind: string) => [...desired.values()].filter((item) => item.kind === kind),
    isConnected: () => call !== undefined,
    report,
    start() {
      isOn = true;
      connecting ??= connect();
    },
    stop() {
      isOn = false;
      call?.cancel();
      desired.clear();
      node.verified.clear();
    },
    /** Its pods must mount again, and what was not synced to a target is garbage. It is off until `start`. */
    async cutPower() {
      node.stop();
      for (const each of node.volumes.values()) {
        for (const uid of each.users) fleet.running.delete(uid);
        each.users.clear();
        if (each.incomplete && !each.isSynced) each.records = ["torn"];
      }
      await connecting;
    },
  };

  async function connect() {
    while (isOn) {
      const channel = openChannel(hub.address, ca);
      const opened = channel.makeBidiStreamRequest(path, requestSerialize, responseDeserialize, bearing(token));
      const seen = new Set();
      sent = undefined;
      opened.on("error", () => {}).on("data", (message) => isOn && take(opened, message, seen));
      opened.write({ hello: { protocolVersion: stream.protocolVersion, node: name, agentId: name, keepsData: true } });
      await new Promise((resolve) => opened.on("status", resolve));
      call = undefined;
      channel.close();
      await sleep(150);
    }
    connecting = undefined;
  }

  function take(opened, { items, completeKinds }, seen) {
    call = opened;
    for (const item of items) {
      const key = `${item.kind}/${item.name}`;
      seen.add(key);
      if (item.gone) desired.delete(key);
      else desired.set(key, item);
    }
    for (const [key, { kind }] of desired) if (completeKinds.includes(kind) && !seen.has(key)) desired.delete(key);
    fleet.settle();
  }

  const takenIn = (group: string, pool: string) =>
    [...node.volumes.values()].reduce(
      (sum, each) => sum + (each.group === group && each.pool === pool ? each.sizeBytes : 0),
      0,
    );

  function group({ name: own }) {
    const left = (pool: string) => String(Math.max(0, node.sizeBytes - takenIn(own, pool)));
    const size = String(node.sizeBytes);
    const pool = {
      name: "pool",
      sizeBytes: size,
      availableBytes: left("pool"),
      usedBytes: "0",
      allocationLimit: "100%",
      ready: true,
    };
    const conditions = [
      groupConditions.vgReady.make(true, "Updated", "read"),
      groupConditions.applied.make(true, "Applied", "done"),
    ];
    const figures = { sizeBytes: size, freeBytes: left(""), extentBytes: String(extentBytes), thinPools: [pool] };
    return { state: "Created", conditions, group: { uuid: own, vgName: own, ...figures } };
  }

  function make({ name: own, uid, volume: spec }) {
    const incomplete = spec.source?.kind === externalSource;
    const made = {
      group: spec.group,
      pool: spec.thinPool,
      uuid: uid,
      records: [],
      incomplete,
      fence: "",
      users: new Set(),
    };
    node.volumes.set(own, made);
    return made;
  }

  function volume(item) {
    if (item.intent === "Delete" && !node.volumes.get(item.name)?.users.size) {
      node.volumes.delete(item.name);
      return { state: "Deleted" };
    }
    const lv = node.volumes.get(item.name) ?? (item.intent === "Create" ? make(item) : undefined);
    if (!lv) return undefined;
    if (item.volume) lv.sizeBytes = Number(parseQuantity(item.volume.size));
    if (lv.fence === item.annotations[storageAnnotations.unfence]) lv.fence = "";
    return described(lv);
  }

  function described({ incomplete, fence, mounted, uuid, sizeBytes: bytes }) {
    const { ready, stageable } = volumeConditions;
    return {
      state: incomplete ? "Pending" : "Created",
      conditions: [
        ready.make(!incomplete, incomplete ? "Filling" : "Created", "read"),
        ...(fence ? [stageable.make(false, "Fenced", "a move has fenced it")] : []),
      ],
      volume: { phase: incomplete ? "Pending" : "Created", uuid, sizeBytes: String(bytes), incomplete, fence, mounted },
    };
  }

  /** The receiver that would take this sender's data: at its address, and with its ticket. */
  function peerOf({ name: target, move }) {
    const peer = fleet.nodes.find(({ port }) => move.address === `127.0.0.1:${port}`);
    const receiver = peer?.items(moveReceiverKind).find((each) => each.name === target);
    return receiver && receiver.move.ticket?.key === move.ticket.key && peer.volumes.get(target)?.incomplete
      ? peer
      : undefined;
  }

  function send(item, source) {
    const { move, revision } = item;
    const peer = peerOf(item);
    const problem =
      node.problem ?? (peer ? undefined : { reason: "Unreachable", message: `${move.address} does not answer` });
    if (problem) return { phase: "Waiting", problem };
    const totalBytes = String(source.sizeBytes);
    if (node.pauseAt === "Copying")
      return {
        phase: "Copying",
        round: 1,
        totalBytes,
        doneBytes: String(source.sizeBytes / 4),
        bytesPerSecond: "1048576",
      };
    if (move.last && (source.users.size > 0 || node.pauseAt === "AwaitingClose"))
      return { phase: "AwaitingClose", round: 2 };
    Object.assign(peer.volumes.get(item.name), { records: [...source.records], isSynced: move.last });
    if (!move.last) return { phase: "CaughtUp", round: 2 };
    const digest = `[${source.records}]`;
    peer.verified.set(item.name, { revision, digest });
    return { phase: "Verified", round: 3, digest, contents: { content: "filesystem", check: "" } };
  }

  function sender(item) {
    const source = node.volumes.get(item.move.source.name);
    if (!source) return undefined;
    source.fence = item.move.last ? item.uid : "";
    return { move: { ...send(item, source), fenced: source.fence === item.uid } };
  }

  function receiver({ name: target, move, revision }) {
    const lv = node.volumes.get(target);
    if (lv && move.finish && !node.isStuck) Object.assign(lv, { incomplete: false, content: move.finish.content });
    if (lv && !lv.incomplete) return { move: { phase: "Complete" } };
    const level = node.verified.get(target);
    const digest = level?.revision === revision ? level.digest + (node.corrupts ? "!" : "") : "";
    return { move: { phase: digest ? "Verified" : "Listening", port: node.port, digest } };
  }

  const answers = {
    [moveSenderKind]: sender,
    [moveReceiverKind]: receiver,
    [volumeKind]: volume,
    [snapshotKind]: (item) =>
      item.intent === "Delete" ? { state: "Deleted" } : described({ uuid: item.uid, sizeBytes: extentBytes }),
    [groupKind]: (item) => (item.intent === "Delete" ? { state: "Deleted" } : group(item)),
    [stream.rescanKind]: () => ({}),
    [stream.retirementKind]: () => ({ state: "Deleted" }),
  };

  /** Acts on all that it has been told, and sends the answers that have changed. */
  function report() {
    const now = new Map();
    for (const [kind, answer] of Object.entries(answers)) {
      for (const item of node.items(kind)) {
        const said = answer(item);
        const { name: own, uid, revision } = item;
        if (said) now.set(`${kind}/${own}`, JSON.stringify({ kind, name: own, uid, revision, ...said }));
      }
    }
    if (!call) return;
    const changed = [...now].filter(([key, text]) => sent?.get(key) !== text).map(([, text]) => JSON.parse(text));
    const gone = [...(sent ?? [])]
      .filter(([key]) => !now.has(key))
      .map(([, text]) => ({ ...JSON.parse(text), gone: true }));
    const completeKinds = sent ? [] : [...Object.keys(answers), ...emptyKinds];
    sent = now;
    if (changed.length + gone.length + completeKinds.length > 0)
      call.write({ items: [...changed, ...gone], completeKinds });
  }

  node.start();
  return node;
}
