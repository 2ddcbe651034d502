import assert from "node:assert/strict";
import { movesPerNode } from "../../api/move-names.ts";
import { nodeAgents, volumeMoves } from "../../api/resources.ts";
import { persistentVolumes } from "../../kube/volume-kinds.ts";
import { useMoveRig } from "../hub/moves/rig.ts";
import { eventually } from "../support/wait.ts";

const lastLine = (output: string) => output.trimEnd().split("\n").at(-1);

describe("emptying a node", () => {
  const rig = useMoveRig();

  describe("nodeward volume move", () => {
    it("forecasts what the hub then does, shows a bar with rate and time left, and names bad input", async () => {
      const stage = await rig.stage({ sizes: [256, 128, 192] });
      const [from, , to] = stage.nodes;
      const className = await stage.addClass({ thinPool: "pool" });
      await stage.database("db", from, { claims: ["data", "wal"], className });
      const snapshot = `${from.name}-nightly`;
      await stage.snapshots.create(snapshot, {
        lvmLogicalVolumeName: (await stage.bound("wal-db-0")).spec.csi.volumeHandle,
      });
      const claim = `${stage.namespace}/data-db-0`;
      const move = (...args: string[]) => ["volume", "move", ...args];
      const row = new RegExp(`/wal-db-0 +${from.name} +${to.name} +${to.name} +8Mi +at most`);
      const [json] = await Promise.all([
        stage.prints(move(claim, "--dry-run", "-o", "json")),
        stage.prints(move(claim, "--dry-run"), [row, /will restart: .*\/db-0/, new RegExp(`stay behind: ${snapshot}`)]),
        stage.prints(move("data-db-0"), [/NAMESPACE\/NAME/], 1),
        stage.prints(move(claim, "--to", "none"), [/there is no node none/], 1),
        stage.prints(move(claim, "--to", from.name), [/already/]),
      ]);
      assert.deepEqual(await stage.moves(), []);

      from.pauseAt = "Copying";
      const { ended, output } = await stage.start(move(claim, "--wait"));
      await eventually(() => assert.match(output(), /\[#{5}-{15}\] +25% +4Mi of 16Mi, 2MiB\/s, 6s left/));
      await stage.prints(move(claim, "--to", stage.nodes[1].name), [/has the claim/], 1);
      from.pauseAt = "";
      const { code, stdout } = await ended;
      assert.equal(code, 0, stdout);
      assert.match(stdout, /Moved: .* after a stop of/);
      const [{ status }] = await stage.moves();
      const [planned] = JSON.parse(json).moves;
      const essence = ({ toNode, volumes, snapshots }) => [
        toNode,
        snapshots,
        volumes.map((each) => [each.claimName, each.toGroup, each.sizeBytes]),
      ];
      assert.deepEqual(essence(status), essence(planned));

      await stage.runsOn("db-0", to);
      to.pauseAt = "Copying";
      const back = await stage.start(move(claim, "--wait"));
      await eventually(() => assert.match(back.output(), /25%/));
      await stage.prints(move(claim, "--cancel", "--wait"), [/is deleted/]);
      assert.equal((await back.ended).code, 1);
      await stage.holds({ "data-db-0": to, "wal-db-0": to });
    });

    it("with --from moves every claim a few at a time, where it said, and not at all if one lacks room", async () => {
      const stage = await rig.stage({ sizes: [256, 32, 24] });
      const [from, second, third] = stage.nodes;
      const sizes = { a: "24Mi", b: "16Mi", c: "8Mi", d: "8Mi", e: "8Mi" };
      await Promise.all(Object.entries(sizes).map(([name, size]) => stage.claim(name, from, { size })));
      const command = ["volume", "move", "--from", from.name];
      const settled = async (node, vgFree) => {
        stage.fleet.settle();
        await stage.groups.until(node.name, (status) => status.vgFree === vgFree);
      };
      await stage.prints(command, [/lacks the room for 1 claim/, /no node can take claim .*\/e /], 1);
      assert.deepEqual(await stage.moves(), []);
      third.sizeBytes = 2 ** 25;
      await settled(third, "32Mi");

      from.pauseAt = "Copying";
      const { moves: planned } = JSON.parse(await stage.prints([...command, "-o", "json"]));
      await eventually(async () => {
        const reasons = (await stage.moves()).map(({ status }) => status?.conditions[0].reason).sort();
        assert.deepEqual(reasons, ["Copying", "Copying", "Copying", "Queued", "Queued"]);
      });
      await eventually(() => assert.equal(second.volumes.size + third.volumes.size, movesPerNode));
      const { ended, output } = await stage.start([...command, "--wait"]);
      await eventually(() => assert.match(output(), /under way already/));
      from.pauseAt = "";
      stage.fleet.settle();
      assert.equal((await ended).code, 0, output());
      const arrived = (await stage.moves()).map(({ metadata, status }) => [metadata.name, status.toNode]);
      assert.deepEqual(
        arrived,
        planned.map(({ name, toNode }) => [name, toNode]),
      );
      assert.equal((await stage.agents.get(from.name)).spec.desiredState, "Create");
    });
  });

  describe("nodeward retire", () => {
    const reasonOf = (stage, node, reason: string) => stage.agents.reason(node.name, reason, "Retired");

    it("says in its last line what it would strand, and that command then moves it, before the drain", async () => {
      const stage = await rig.stage();
      const [from, to] = stage.nodes;
      const pod = await stage.database("db", from);
      await stage.claim("idle", from);
      const matchExpressions = [{ key: "kubernetes.io/hostname", operator: "In", values: [from.name] }];
      await stage.client.create(persistentVolumes, {
        metadata: { name: stage.namespace },
        spec: {
          capacity: { storage: "8Mi" },
          accessModes: ["ReadWriteOnce"],
          csi: { driver: "topolvm.io", volumeHandle: "1" },
          nodeAffinity: { required: { nodeSelectorTerms: [{ matchExpressions }] } },
        },
      });
      await stage.create("foreign", "", { volumeName: stage.namespace });
      await stage.until("foreign", ({ status }) => status.phase === "Bound");
      const plain = await stage.prints(
        ["retire", from.name, "--dry-run"],
        [/foreign +8Mi +stays; it is of topolvm.io/],
      );
      const fix = `nodeward retire ${from.name} --volume-policy Move`;
      assert.match(
        lastLine(plain),
        new RegExp(`strands 2 claims .*data-db-0.* 1 claim of other drivers.*/foreign.*${fix}$`),
      );

      from.pauseAt = "Copying";
      const { ended, output } = await stage.start([...fix.split(" ").slice(1), "--wait"], "y\n");
      await eventually(() => assert.match(output(), /MovingVolumes: waiting for 2 VolumeMoves/));
      assert.match(output(), new RegExp(`data-db-0 +8Mi +moved to ${to.name}`));
      assert.equal((await stage.runsOn("db-0", from)).metadata.uid, pod.metadata.uid);
      from.pauseAt = "";
      const { code, stdout } = await ended;
      assert.equal(code, 0, output());
      assert.match(lastLine(stdout), /strands 1 claim of other drivers/);
      await stage.runsOn("db-0", to);
      const { leftovers } = (await stage.agents.get(from.name)).status;
      assert.equal(
        leftovers.filter(({ kind }) => kind === "Volume").length,
        1,
        "only the old copy of the claim with no pod",
      );
      assert.deepEqual([from.volumes.size, to.volumes.size], [1, 2]);

      await stage.groups.reason(from.name, "NodeRetired", "nodeward.dev/Delivered");
      const status = await (await stage.start(["status", "--node", from.name])).ended;
      assert.match(status.stdout, /Problems: none/);
      assert.match(status.stdout, /Capacity: no groups/);
      assert.equal(status.code, 0, status.stdout);
    });

    it("moves the claims of a node that was retired without them", async () => {
      const stage = await rig.stage();
      const [from, to] = stage.nodes;
      await stage.database("db", from);
      const plain = await stage.prints(["retire", from.name, "--yes", "--wait"], [/Acknowledged/]);
      assert.match(lastLine(plain), /strands 1 claim .*--volume-policy Move$/);
      await stage.prints(["retire", from.name, "--yes", "--wait", "--volume-policy", "Move"], [/Acknowledged/]);
      await stage.runsOn("db-0", to);
      assert.deepEqual([from.volumes.size, to.volumes.size], [0, 1]);
    });

    it("moves nothing while the fleet lacks room, waits on a failed move, and takes its moves back when cancelled", async () => {
      const stage = await rig.stage({ sizes: [256, 8] });
      const [from, to] = stage.nodes;
      await Promise.all(["a", "b"].map((name) => stage.claim(name, from)));
      await stage.prints(["retire", from.name, "--yes", "--volume-policy", "Move"], [/lacks the room for 1 claim/], 1);
      assert.equal((await stage.agents.get(from.name)).spec.desiredState, "Create");
      await stage.client.patch(nodeAgents, from, { spec: { desiredState: "Delete", volumePolicy: "Move" } });
      assert.match((await reasonOf(stage, from, "CannotMove")).message, /no node can take claim .*\/b /);
      assert.deepEqual(await stage.moves(), []);

      from.problem = { reason: "TargetFull", message: "the pool is full" };
      to.sizeBytes = 2 ** 26;
      stage.fleet.settle();
      await stage.groups.until(to.name, ({ vgFree }) => vgFree === "64Mi");
      rig.clock.skip(10_000);
      await eventually(async () =>
        assert.match((await reasonOf(stage, from, "CannotMove")).message, /has failed.*pool is full/),
      );
      Object.assign(from, { problem: undefined, pauseAt: "Copying" });
      for (const {
        metadata: { namespace, name },
      } of await stage.moves())
        await stage.client.delete(volumeMoves, { namespace, name });
      await eventually(() => assert.equal(to.volumes.size, 2));
      await stage.prints(["retire", from.name, "--cancel"]);
      await eventually(async () => assert.deepEqual(await stage.moves(), []));
      await stage.holds({ a: from, b: from });
    });
  });
});
