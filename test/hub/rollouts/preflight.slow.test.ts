import assert from "node:assert/strict";
import { nodeRollouts } from "../../../api/resources.ts";
import { rolloutAnnotations } from "../../../api/rollout.ts";
import { namespaces } from "../../../kube/built-in.ts";
import { nodes } from "../../../kube/nodes.ts";
import { eventually } from "../../support/wait.ts";
import { a, b, useRollouts } from "./rig.ts";

describe("a NodeRollout whose pods cannot run", () => {
  const rig = useRollouts();
  const upgrade = async (manifests, ...names) => {
    rig.proxy.calls.length = 0;
    await rig.create(manifests, { nodeSelector: await rig.select("db", ...names), maintenance: {} });
  };
  const requestsMade = () => rig.writes().filter((write) => /^POST .*nodemaintenances$/.test(write)).length;
  const podSecurity = (mode: string, level: string | null) =>
    rig.client.patch(
      namespaces,
      { name: rig.cluster.namespace },
      { metadata: { labels: { [`pod-security.kubernetes.io/${mode}`]: level } } },
    );
  const taint = (taints) => rig.client.patch(nodes, { name: a }, { spec: { taints } });
  afterEach(() => taint(null));

  it("drains no node for a Job whose name is too long", async () => {
    await upgrade([{ ...rig.job(), metadata: rig.on(`${"x".repeat(60)}-\${{ node.name }}`) }], a, b);
    await rig.reaches("NodesBlocked", /2 cannot be given the work. node-a: Job.batch/);
    await rig.nodeIs(b, "Blocked", /no more than 63/);
    assert.deepEqual([requestsMade(), await rig.holders()], [0, []]);
  });

  it("blocks only the node with a taint that is not tolerated, until that is gone", async () => {
    await taint([{ key: "dedicated", value: "gpu", effect: "NoSchedule" }]);
    await upgrade([rig.job()], a, b);
    await rig.setPod(b, "Succeeded");
    await rig.reaches("NodesBlocked", /1 of 2.*does not tolerate the node's taint dedicated=gpu:NoSchedule/);
    assert.equal(requestsMade(), 1);
    await taint(null);
    await rig.setPod(a, "Succeeded");
    await rig.reaches("Complete", /2 of 2/);
  });

  it("drains no node for a pod that Pod Security refuses, and shows the warnings", async () => {
    await podSecurity("enforce", "restricted");
    await upgrade([rig.job()], a);
    await rig.nodeIs(a, "Blocked", /violates PodSecurity "restricted/);
    assert.equal(requestsMade(), 0);
    await podSecurity("warn", "restricted");
    await podSecurity("enforce", null);
    await eventually(async () => {
      rig.clock.skip(1000);
      assert.deepEqual(await rig.holders(), [a]);
    });
    await rig.setPod(a, "Succeeded");
    await rig.reaches("Complete");
    assert.match(await rig.nodeward(0, "rollout", "status", rig.id.name), /Warning: Job: would violate PodSecurity/);
    await rig.setManifests(rig.configMap());
    assert.equal((await rig.reaches("Complete")).status.warnings, undefined);
  });

  it("gives back a node that is being drained when the template turns bad, unless told to skip the tries", async () => {
    await rig.cluster.pod(a);
    await upgrade([rig.job()], a);
    await rig.nodeIs(a, "Draining", /is Draining/);
    const job = rig.job();
    job.spec.template.spec.nodeSelector = { disk: "none" };
    await rig.setManifests(job);
    await rig.nodeIs(a, "Blocked", /does not select the node/);
    await eventually(async () => assert.equal(await rig.cluster.isCordoned(a), false));
    await rig.annotate({ [rolloutAnnotations.skipPreflight]: "true" });
    await rig.nodeIs(a, "Draining");
  });

  it("does not hold against a pod what the work itself makes", async () => {
    const { metadata, spec } = rig.pod();
    const labels = { app: "db" };
    const containers = [{ ...spec.containers[0], volumeMounts: [{ name: "data", mountPath: "/data" }] }];
    const statefulSet = {
      apiVersion: "apps/v1",
      kind: "StatefulSet",
      metadata,
      spec: {
        selector: { matchLabels: labels },
        template: { metadata: { labels }, spec: { containers, serviceAccountName: metadata.name } },
        volumeClaimTemplates: [{ metadata: { name: "data" }, spec: rig.claim().spec }],
      },
    };
    await upgrade([{ apiVersion: "v1", kind: "ServiceAccount", metadata }, statefulSet], a);
    await rig.isOn(a);
    assert.ok(rig.writes().some((write) => /^POST .*\/pods$/.test(write)));
    await rig.client.delete(nodeRollouts, rig.id);
  });
});
