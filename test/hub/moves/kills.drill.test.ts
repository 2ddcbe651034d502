import assert from "node:assert/strict";
import { volumeMoves } from "../../../api/resources.ts";
import { claims } from "../../../kube/volume-kinds.ts";
import { hubKiller } from "../../support/fatal-writes.ts";
import { eventually } from "../../support/wait.ts";
import { statefulSets, useMoveRig } from "./rig.ts";

const ofMoves = /\/(volumemoves|lvmlogicalvolumes|persistentvolumes|persistentvolumeclaims|pods)(?:\/[^/]+(\/\w+)?)?$/;
const isStep = (write: string) => !write.endsWith("/status") || write.includes("volumemoves");
// One wait spans dozens of starts of the hub.
const waiting = { timeoutMs: 800_000 };

describe("a node that loses its power in a move", () => {
  const rig = useMoveRig();

  for (const [at, end] of ["source", "target"].entries()) {
    it(`leaves the claim whole and nothing behind, though the ${end}'s does at every step`, async () => {
      const stage = await rig.stage({ waiting: { timeoutMs: 150_000 } });
      const [from, to] = stage.nodes;
      const node = stage.nodes[at];
      await stage.database("db", from);
      const [seen, phases] = [new Set(), new Set()];
      let booted = Promise.resolve();
      // Between the hub's decision and its write, so that it acts on what the node said before the cut.
      rig.proxy.fault = async ({ method, url, incoming }) => {
        const [, plural, part = ""] = ofMoves.exec(url.pathname) ?? [];
        const likeness = `${method} ${plural}${part} ${incoming.headers["content-length"]}`;
        if (method === "GET" || !plural || !isStep(plural + part) || seen.has(likeness)) return false;
        seen.add(likeness);
        const cut = booted.then(() => node.cutPower());
        booted = cut.then(async () => {
          phases.add((await stage.getMove("off")).status?.phase);
          node.start();
          await eventually(() => assert.ok(node.isConnected()));
        });
        await cut;
        return false;
      };
      await stage.move("off", "data-db-0");
      await stage.says("off", "Moved");
      await stage.runsOn("db-0", to);
      await stage.holds({ "data-db-0": to });
      rig.proxy.fault = undefined;
      await booted;
      for (const phase of ["Copying", "Stopping", "Switching", "Succeeded"]) assert.ok(phases.has(phase), phase);
    });
  }
});

describe("a hub that is killed in a move", function () {
  this.timeout(900_000);
  const rig = useMoveRig();
  let killer;
  beforeEach(() => {
    killer = hubKiller(rig.proxy, rig.hub, () => {}, ofMoves);
  });
  afterEach(() => killer?.reviving);

  it("moves both claims of a pod whole, though it dies at every step", async () => {
    const stage = await rig.stage({ waiting });
    const [from, to] = stage.nodes;
    await stage.database("db", from, { claims: ["data", "wal"] });
    // A new hub repeats some writes, so only the first of those alike is fatal. It leaves one claim a step ahead.
    const seen = new Set();
    const fatal = killer.killAfter(
      (write, likeness) => isStep(write) && !seen.has(likeness) && Boolean(seen.add(likeness)),
    );
    await stage.move("off", "data-db-0");
    await stage.says("off", "Moved");
    await stage.runsOn("db-0", to);
    await stage.holds({ "data-db-0": to, "wal-db-0": to });
    const kinds = ["lvmlogicalvolumes", "persistentvolumes"];
    const expected = kinds.flatMap((kind) => ["POST", "PATCH", "DELETE"].map((method) => `${method} ${kind}`));
    for (const write of [...expected, "PATCH volumemoves", "PATCH volumemoves/status", "POST pods/eviction"])
      assert.ok(fatal.includes(write), write);
  });

  /** Kills at the first write, then in a new move at the second, and so on until the claim has its new PersistentVolume. */
  async function atEachStep(whileDead, check) {
    const stage = await rig.stage({ waiting, sizes: [512, 512] });
    for (let at = 1, isLast = false; !isLast; at++) {
      const name = `db${at}`;
      await stage.database(name, stage.nodes[0]);
      let writes = 0;
      const fatal = killer.killAfter(
        (write) => !write.endsWith("/status") && ++writes === at,
        () => whileDead(stage, name),
      );
      await stage.move(name, `data-${name}-0`);
      await eventually(() => assert.equal(fatal.length, 1), waiting);
      await killer.reviving;
      rig.proxy.fault = undefined;
      isLast = fatal[0] === "POST persistentvolumes";
      await check(stage, name);
    }
  }

  async function remove(stage, name: string) {
    const { client, namespace } = stage;
    await client.delete(statefulSets, { namespace, name });
    await client.delete(claims, { namespace, name: `data-${name}-0` });
  }

  it("ends on one whole copy if the move is deleted while it is dead, at whichever step that is", async () => {
    const ends = new Set();
    await atEachStep(
      ({ client, namespace }, name) => client.delete(volumeMoves, { namespace, name }),
      async (stage, name) => {
        await stage.cancel(name);
        const { volumeHandle } = (await stage.bound(`data-${name}-0`)).spec.csi;
        const node = stage.nodes.find(({ volumes }) => volumes.has(volumeHandle));
        await stage.runsOn(`${name}-0`, node);
        await stage.holds({ [`data-${name}-0`]: node });
        ends.add(node);
        await remove(stage, name);
        await stage.holds({});
      },
    );
    assert.equal(ends.size, 2);
  });

  it("leaks nothing if the claim is deleted while it is dead, at whichever step that is", () =>
    atEachStep(remove, async (stage, name) => {
      await eventually(async () => assert.match((await stage.getMove(name)).status.phase, /Succeeded|Failed/), waiting);
      await stage.holds({});
    }));
});
