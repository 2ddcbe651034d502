import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { startMoves } from "../../../agent/moves/moves.ts";
import { HubLink } from "../../../agent/stream/stream.ts";
import { moveReceiverKind, moveSenderKind } from "../../../proto/stream.ts";
import { scratchDirectory } from "../../support/clean-up.ts";
import { loggedScope } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { fileVolumes, offlineTools } from "./file-volumes.ts";

export const mebibyte = 2 ** 20;

export const newTicket = () => ({ key: randomBytes(32).toString("hex"), validSeconds: 3600 });

/** A node's moves, on volumes that are files. The test plays the hub. */
export async function startNode(options = {}) {
  const dir = await scratchDirectory();
  const { add, volumes } = fileVolumes(dir);
  const settings = { moveHost: "127.0.0.1", storageEnv: offlineTools(dir), ...options };
  const items = new Map();
  const node = {
    add,
    volumes,
    clock: skippingClock(),
    link: undefined,
    stop: async () => {},
    /** Forgets all that is not on disk. */
    async restart() {
      await node.stop();
      const { scope, stop } = loggedScope("moves", node.clock);
      Object.assign(node, { stop, link: new HubLink(scope) });
      startMoves({ scope, link: node.link }, volumes, settings);
      for (const item of items.values()) node.give(item);
    },
    give(item) {
      items.set(`${item.kind} ${item.name}`, item);
      node.link.mirror(item.kind).receive(item);
    },
    take(kind, name) {
      items.delete(`${kind} ${name}`);
      node.link.mirror(kind).remove(name);
    },
  };
  await node.restart();
  return node;
}

function endOn(node, kind, head, spec) {
  const report = () => node.link.reporter(kind).get(head.name);
  const end = {
    report,
    status: () => report()?.status,
    order: () => ({ ...head, spec }),
    /** Gives the end its item, with these changes to the spec. */
    give(changes = {}, intent = "Create") {
      spec = { ...spec, ...changes };
      node.give({ ...head, kind, intent, spec });
    },
    take: () => node.take(kind, head.name),
    until: (check) =>
      eventually(() => {
        assert.ok(end.status() && check(end.status()), `${kind}: ${JSON.stringify(report())}`);
        return end.status();
      }),
    reaches: (phase) => end.until((status) => status.phase === phase),
    complains: async (reason) => (await end.until(({ problem }) => problem?.reason === reason)).problem.message,
  };
  return end;
}

/** A move of `source` on one node to `target` on another, or on the same. Nothing is given to an agent yet. */
export function planMove([from, source], [to, target]) {
  const head = { name: target.name, uid: randomUUID(), revision: "1" };
  const volumes = {
    source: { name: source.name, uuid: source.uuid },
    target: { name: target.name, uuid: target.uuid },
  };
  const spec = { ...volumes, ticket: newTicket(), address: "", bandwidthLimit: "0", last: false };
  const [sender, receiver] = [endOn(from, moveSenderKind, head, spec), endOn(to, moveReceiverKind, head, spec)];
  const move = {
    uid: head.uid,
    sender,
    receiver,
    /** Gives the receiver's address, once it listens. */
    async listen() {
      receiver.give();
      const { host, port } = await receiver.until((status) => status.port > 0);
      return `${host}:${port}`;
    },
    start: async (changes = {}) => sender.give({ address: await move.listen(), ...changes }),
    revise(changes) {
      head.revision = String(Number(head.revision) + 1);
      for (const end of [receiver, sender]) end.give(changes);
    },
    verified: () =>
      eventually(() => {
        const [sent, received] = [sender.status(), receiver.status()];
        assert.deepEqual([sent.phase, received.phase], ["Verified", "Verified"], JSON.stringify([sent, received]));
        assert.match(sent.digest, /^[0-9a-f]{64}$/);
        assert.equal(sent.digest, received.digest);
        return sent;
      }),
    /** Stops the pod, and sees the target come out the same as the source, with zeros after it. */
    async end() {
      if (!sender.order().spec.last) move.revise({ last: true });
      source.mounted = false;
      const status = await move.verified();
      const wanted = Buffer.concat([source.bytes()], target.sizeBytes);
      assert.ok(target.bytes().equals(wanted), "the target differs from the source");
      return status;
    },
  };
  return move;
}
