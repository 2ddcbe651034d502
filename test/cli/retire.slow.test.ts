import assert from "node:assert/strict";
import { resourceOf } from "../../api/object.ts";
import { manifestWorks } from "../../api/resources.ts";
import { nodes } from "../../kube/nodes.ts";
import { pods } from "../../kube/workload-kinds.ts";
import { claimsRig, removeNodes, uuidIn } from "../hub/claims/rig.ts";
import { useRetirementRig } from "../hub/retirement/rig.ts";
import { needsRoot } from "../support/needs-root.ts";
import { nodeward } from "../support/sandbox.ts";
import { eventually } from "../support/wait.ts";

describe("nodeward retire", () => {
  const rig = useRetirementRig();

  async function prints(args: string[], patterns: RegExp[], { code = 0, input = "" } = {}) {
    const { kubeconfig, caFile, dir } = rig.plane;
    const env = {
      NODEWARD_KUBECONFIG: kubeconfig,
      NODEWARD_HUB_ADDRESS: rig.hub.address,
      NODEWARD_HUB_CA_FILE: caFile,
    };
    const result = await nodeward(args, env, { input, home: dir });
    const output = result.stdout + result.stderr;
    for (const pattern of patterns) assert.match(output, pattern);
    assert.equal(result.code, code, output);
  }

  it("refuses what it cannot do", async () => {
    await Promise.all([
      prints(["retire", "absent", "--yes"], [/there is no node absent/], { code: 1 }),
      prints(["retire", "a/b"], [/must be a Node's name/], { code: 1 }),
      prints(["retire", "absent", "--release-claims"], [/needs --force/], { code: 1 }),
      prints(["retire", "absent", "--force", "--release-claims", "--volume-policy", "Delete"], [/keeps the data/], {
        code: 1,
      }),
    ]);
  });

  it("shows what would be lost, asks first, follows the steps, and lets a reimaged machine enrol", async () => {
    const agent = await rig.agent({ hostRoot: await rig.image() });
    const { node } = agent;
    await Promise.all([rig.addWork(node, "app"), rig.addWork(node, "lost")]);
    await rig.client.patch(manifestWorks, { namespace: node, name: "lost" }, { metadata: { finalizers: null } });
    await rig.client.delete(manifestWorks, { namespace: node, name: "lost" });
    await rig.agents.until(node, ({ evictions }) => evictions?.length === 1);
    await prints(
      ["retire", node],
      [new RegExp(`ManifestWork +${node}/app +- +deleted`), /lost +- +its work is missing; deleted/, /\[y\/N\]/],
      {
        code: 1,
        input: "n\n",
      },
    );
    assert.equal((await rig.agents.get(node)).spec.desiredState, "Create");
    const args = ["retire", node, "--volume-policy", "Delete", "--timeout", "2m"];
    await prints(args, [/destroy its volumes for good/, /Acknowledged: /], { input: "y\n" });
    assert.equal(await rig.object(node, "app"), undefined);
    await agent.restart({ hostRoot: await rig.image() });
    assert.deepEqual((await rig.isEnrolled(node)).spec, { desiredState: "Create", volumePolicy: "Retain" });
  });

  describe("on a node with a claim", () => {
    needsRoot();

    it("names it, waits for it, and for a dead node frees it so that its StatefulSet starts elsewhere", async () => {
      const { client, plane } = rig;
      await removeNodes(plane);
      const claims = await claimsRig(plane);
      const { namespace } = claims;
      const [dead, other] = (await Promise.all([claims.addNode(rig.hub), claims.addNode(rig.hub)])).map(rig.kept);
      const storageClassName = await claims.addClass();
      const labels = { app: "db" };
      const claim = { storageClassName, accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "8Mi" } } };
      await client.create(resourceOf({ apiVersion: "apps/v1", kind: "StatefulSet" }), {
        metadata: { namespace, name: "db" },
        spec: {
          selector: { matchLabels: labels },
          template: { metadata: { labels }, spec: { containers: [{ name: "db", image: "none" }] } },
          volumeClaimTemplates: [{ metadata: { name: "data" }, spec: claim }],
        },
      });
      const readPod = () => client.get(pods, { namespace, name: "db-0" });
      /** As the scheduler would. */
      async function schedule(node: string) {
        await eventually(async () => assert.equal((await readPod()).spec.nodeName, undefined));
        await claims.patch("data-db-0", { metadata: { annotations: { "volume.kubernetes.io/selected-node": node } } });
        const volume = await claims.bound("data-db-0");
        const body = { metadata: { name: "db-0" }, target: { kind: nodes.kind, name: node } };
        await client.request({ method: "POST", path: `/api/v1/namespaces/${namespace}/pods/db-0/binding`, body });
        return volume;
      }
      const first = await schedule(dead.name);

      const named = new RegExp(`${namespace}/data-db-0 .* ${namespace}/db-0`);
      await Promise.all([
        prints(["maintenance", "plan", dead.name], [named]),
        prints(["retire", dead.name, "--dry-run"], [named, /db-0 +- +evicted; it cannot run elsewhere/, /dry run/]),
        prints(["retire", dead.name, "--force", "--release-claims", "--yes"], [/is connected/], { code: 1 }),
      ]);
      assert.equal((await rig.agents.get(dead.name)).spec.desiredState, "Create");
      await rig.retire(dead.name, { volumePolicy: "Delete", skipDrain: true });
      await rig.reaches(dead.name, "VolumesInUse", new RegExp(`claim ${namespace}/data-db-0`));
      assert.equal((await rig.volumes.get(first.metadata.name)).metadata.deletionTimestamp, undefined);
      await prints(["retire", dead.name, "--cancel"], [/is to be enrolled/]);
      await rig.isEnrolled(dead.name);

      await dead.agent.stop();
      await rig.agents.reason(dead.name, "Disconnected", "Connected");
      rig.clock.skip(5000);
      const args = ["retire", dead.name, "--force", "--release-claims"];
      await prints(args, [/delete its claims and stuck pods\?/, /data-db-0 is released/], { input: "y\n" });
      const second = await schedule(other.name);
      assert.notEqual(uuidIn(second), uuidIn(first));
      await claims.pvs.gone(first.metadata.name);

      await dead.agent.restart();
      const { status } = await rig.agents.until(dead.name, ({ orphanCount }) => orphanCount === 1);
      assert.deepEqual([status.orphans[0].uuid, status.orphans[0].claim], [uuidIn(first), `${namespace}/data-db-0`]);
    });
  });
});
