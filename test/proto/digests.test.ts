import assert from "node:assert/strict";
import { setImmediate as nextTurn } from "node:timers/promises";
import { HubLink } from "../../agent/stream/stream.ts";
import { Fleet } from "../../hub/streams/fleet.ts";
import { loadAgentService } from "../../proto/load.ts";
import { Outbox } from "../../proto/outbox.ts";
import { workKind as kind } from "../../proto/stream.ts";
import { loggedScope } from "../support/rig.ts";

describe("an agent that meets a restarted hub", () => {
  const { Connect } = loadAgentService();
  const work = (text = "{}") => ({ intent: "Create", revision: "1", spec: { manifests: [Buffer.from(text)] } });
  let scope, link, mirror, works, fleet;

  /** Gives the names that then travel. */
  async function restart({
    hubHash = "hub",
    hasDigests = true,
    shown = link.digests(),
    whenSynced = Promise.resolve(),
  } = {}) {
    link.disconnected();
    fleet = new Fleet(scope);
    const item = (_, name) => works.get(name);
    fleet.serve({ kind, hasDigests, whenSynced, names: () => works.keys(), item });
    await nextTurn();
    const sent = [];
    const outbox = new Outbox({
      read: (_, name) => fleet.read(kind, "node", name),
      write(batch, done) {
        sent.push(...batch.items.map(({ name }) => name));
        link.receive(Connect.responseDeserialize(Connect.responseSerialize(batch)));
        done();
      },
    });
    const { digests } = Connect.requestDeserialize(Connect.requestSerialize({ digests: shown }));
    link.connected({ hubHash }, outbox);
    fleet.attach({ node: "node", hello: { keepsData: true }, held: { hubHash, digests }, outbox });
    await nextTurn();
    return sent;
  }

  const held = () => [[...mirror.items.keys()], mirror.synced];

  beforeEach(async () => {
    scope = loggedScope("digests").scope;
    link = new HubLink(scope);
    mirror = link.mirror(kind);
    works = new Map([
      ["a", work()],
      ["b", work()],
    ]);
    assert.deepEqual(await restart(), ["a", "b"]);
  });
  afterEach(() => scope.close());

  it("is sent nothing that it holds, and its features hear of each item as after a snapshot", async () => {
    const heard = [];
    mirror.onChange((name) => heard.push(name));
    works = new Map([...works].reverse());
    assert.deepEqual([await restart(), await restart()], [[], []]);
    assert.deepEqual(heard, ["a", "b", "a", "b"]);
    assert.deepEqual(held(), [["a", "b"], true]);
  });

  it("gets the whole snapshot if any field differs, even under one revision", async () => {
    const changes = [work("[]"), { intent: "Hold" }, { uid: "u" }, { labels: { a: "b" } }, { annotations: { a: "b" } }];
    for (const change of changes) {
      works.set("a", { ...works.get("a"), ...change });
      assert.deepEqual(await restart(), ["a", "b"]);
    }
  });

  it("learns that an item has come or gone only from a snapshot", async () => {
    works.delete("b");
    assert.deepEqual([await restart(), held()], [["a"], [["a"], true]]);
    works.set("c", work());
    assert.deepEqual(await restart(), ["a", "c"]);
  });

  it("is told nothing until the hub has listed the kind, and then keeps up with changes", async () => {
    let list;
    const sent = await restart({ whenSynced: new Promise((resolve) => (list = resolve)) });
    assert.deepEqual(held(), [["a", "b"], false]);
    await nextTurn(list());
    assert.deepEqual([sent, held()], [[], [["a", "b"], true]]);
    works.set("b", work("[]"));
    await nextTurn(fleet.changed(kind, "node", "b"));
    assert.deepEqual([sent, await restart()], [["b"], []]);
  });

  it("gets the whole snapshot from another hub, and where either side knows no digests", async () => {
    for (const other of [{ shown: {} }, { hasDigests: false }, {}, { hubHash: "another" }]) {
      assert.deepEqual(
        [await restart(other), held()],
        [
          ["a", "b"],
          [["a", "b"], true],
        ],
      );
    }
  });
});

describe("an agent's turn to dial a new leader", () => {
  it("follows its first arrival, and is never later than the connected fleet needs", () => {
    const fleet = new Fleet(loggedScope("turns").scope);
    const connect = (node) => {
      const turnMs = fleet.turnMsOf(node);
      fleet.attach({ node, end: () => {} });
      return turnMs;
    };
    assert.deepEqual(["a", "b", "c", "b", "a"].map(connect), [0, 3, 6, 3, 0]);
    for (const session of fleet.sessions.values()) fleet.detach(session);
    assert.equal(connect("d"), 0);
  });
});
