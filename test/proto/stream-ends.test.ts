import assert from "node:assert/strict";
import { setImmediate as nextTurn } from "node:timers/promises";
import { HubLink } from "../../agent/stream/stream.ts";
import { Fleet } from "../../hub/streams/fleet.ts";
import { loadAgentService } from "../../proto/load.ts";
import { Outbox } from "../../proto/outbox.ts";
import { evictionKind, orphanKind, retirementKind } from "../../proto/stream.ts";
import { loggedScope } from "../support/rig.ts";

const kind = "Thing";

describe("the two ends of a stream", () => {
  let scope, link, mirror;
  const stalledOutbox = () => new Outbox({ read: () => undefined, write: () => {} });
  const connect = (hubHash = "hub") => link.connected({ hubHash }, stalledOutbox());
  const receive = (names, completeKinds = []) =>
    link.receive({ items: names.map((name) => ({ kind, name, intent: "Create" })), completeKinds });
  const state = () => [[...mirror.items.keys()], mirror.synced];

  beforeEach(() => {
    scope = loggedScope("ends").scope;
    link = new HubLink(scope);
    mirror = link.mirror(kind);
    connect();
  });
  afterEach(() => scope.close());

  it("forgets an item only when a complete snapshot lacks it", () => {
    receive(["a", "b"], [kind]);
    link.disconnected();
    connect();
    receive(["a"]);
    link.disconnected();
    assert.deepEqual(state(), [["a", "b"], false]);
    connect();
    receive(["b"], [kind]);
    assert.deepEqual(state(), [["b"], true]);
  });

  it("keeps nothing that another hub said", () => {
    receive(["a"], [kind]);
    link.disconnected();
    connect("another");
    assert.deepEqual(state(), [[], false]);
  });

  it("carries a spec down and a status up in the fields that their kinds have on the wire", () => {
    const { Connect } = loadAgentService();
    const fleet = new Fleet(scope);
    const spec = { emptyKinds: ["ManifestWork"] };
    const feed = { whenSynced: Promise.resolve(), names: () => [], item: () => ({ intent: "Delete", spec }) };
    fleet.serve({ kind: retirementKind, ...feed });
    const retirements = link.mirror(retirementKind);
    const down = Connect.responseDeserialize(
      Connect.responseSerialize({ items: [fleet.read(retirementKind, "n", "a")] }),
    );
    link.receive(down);
    assert.deepEqual([down.items[0].retirement, retirements.items.get("a").spec], [spec, spec]);

    const orphans = fleet.reports(orphanKind);
    link.reporter(orphanKind).set("described", { status: { lvName: "data" } });
    const items = [link.read(orphanKind, "described"), { kind: orphanKind, name: "without its status" }];
    const up = Connect.requestDeserialize(Connect.requestSerialize({ items }));
    fleet.receive({ node: "n", log: scope.log }, up);
    assert.equal(up.items[0].orphan.lvName, "data");
    assert.deepEqual(
      [...orphans.of("n").values()].map(({ status }) => status.lvName),
      ["data"],
    );
  });

  it("permits an eviction only to an agent that keeps data", () => {
    const fleet = new Fleet(scope);
    fleet.serve({
      kind: evictionKind,
      whenSynced: Promise.resolve(),
      names: () => [],
      item: () => ({ intent: "Delete" }),
    });
    const intentFor = (keepsData) => {
      fleet.attach({ node: "n", hello: { keepsData }, outbox: stalledOutbox(), end: () => {} });
      return fleet.read(evictionKind, "n", "record").intent;
    };
    assert.deepEqual([intentFor(false), intentFor(true)], ["Hold", "Delete"]);
  });

  it("holds an item whose intent it does not know", () => {
    const { responseSerialize, responseDeserialize } = loadAgentService().Connect;
    link.receive(responseDeserialize(responseSerialize({ items: [{ kind, name: "a", intent: 9 }] })));
    assert.equal(mirror.items.get("a").intent, "Hold");
  });

  it("reports in full on each stream, with an end marker only once the agent has seen everything", async () => {
    const reporter = link.reporter(kind);
    const batches = [];
    const reconnect = () => {
      const write = ({ items, completeKinds }, done) =>
        done(batches.push([items.map(({ name }) => name), completeKinds]));
      link.connected({ hubHash: "hub" }, link.newOutbox(write));
      return nextTurn();
    };
    reporter.set("a", { state: "Created" });
    await reconnect();
    reporter.set("a", { state: "Created" });
    await nextTurn(reporter.markComplete());
    await reconnect();
    assert.deepEqual(batches, [
      [["a"], []],
      [[], [kind]],
      [["a"], []],
      [[], [kind]],
    ]);
  });

  it("ends the stream of an agent for which the names of deleted items pile up", async () => {
    const fleet = new Fleet(scope);
    const reasons = [];
    const end = (reason) => fleet.detach(session, reasons.push(reason));
    const session = { node: "node", outbox: stalledOutbox(), log: scope.log, end };
    fleet.serve({ kind, whenSynced: Promise.resolve(), names: () => [], item: () => undefined });
    await nextTurn(fleet.attach(session));
    for (let count = 0; count < 100_010; count++) fleet.changed(kind, "node", `brief-${count}`);
    assert.deepEqual(reasons, ["more than 100000 changes were unread"]);
  });
});
