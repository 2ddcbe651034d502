import assert from "node:assert/strict";
import { manifestWorks, nodeRollouts } from "../../api/resources.ts";
import { grant } from "../../cli/sandbox/cluster.ts";
import { sharedControlPlane, systemNamespace, type TestControlPlane, uniqueName } from "../support/control-plane.ts";
import { eventually } from "../support/wait.ts";

describe("the admission of NodeRollouts", () => {
  let plane: TestControlPlane;
  const configMap = (name = "on-${{ node.name }}", namespace = "default") => ({
    apiVersion: "v1",
    kind: "ConfigMap",
    metadata: { name, namespace },
  });
  // No such pool exists, so the hubs of other tests make nothing of these.
  const rolloutOf = (manifests, spec = {}, template = {}) => ({
    metadata: { name: uniqueName("rollout") },
    spec: { poolName: "absent", template: { workload: { manifests }, ...template }, ...spec },
  });
  const submit = (rollout, options = {}) => plane.client.create(nodeRollouts, rollout, { dryRun: true, ...options });
  const refuses = (rollout, message: RegExp) => assert.rejects(submit(rollout), { code: 422, message });

  before(async () => {
    plane = await sharedControlPlane();
    await eventually(() => refuses(rolloutOf([]), /must not be empty/));
  });

  it("refuses a name that is the same on every node, with the fix", async () => {
    const fix = /ConfigMap default\/shared would collide between nodes; put \$\{\{ node.name \}\} in its name or/;
    await refuses(rolloutOf([configMap(), configMap("shared")]), fix);
    await refuses(rolloutOf([configMap("$${{ node.name }}")]), /would collide/);
    await submit(rolloutOf([configMap(), configMap("shared", "${{node.name}}")]));
  });

  it("refuses what it would refuse in a work", async () => {
    await refuses(rolloutOf([configMap(), configMap()]), /same object/);
    await refuses(rolloutOf([{ metadata: configMap().metadata }]), /needs apiVersion and kind/);
    await refuses(rolloutOf([{ apiVersion: "v1", kind: "ConfigMap" }]), /needs metadata.name/);
  });

  it("refuses orphaning rules that can match nothing, and takes placeholders in them", async () => {
    const keeping = (change, propagationPolicy = "SelectivelyOrphan") => {
      const rule = { resource: "configmaps", namespace: "default", name: "on-${{ node.name }}", ...change };
      const deleteOption = { propagationPolicy, selectivelyOrphans: { orphaningRules: [rule] } };
      return rolloutOf([configMap()], {}, { deleteOption });
    };
    await refuses(keeping({ name: "*" }), /spec.template.deleteOption.*must be exact/);
    await refuses(keeping({ resource: "ConfigMap" }), /must be a plural/);
    await refuses(keeping({}, "Foreground"), /count only with/);
    await submit(keeping({ name: "on-${{ node.labels['example.com/rack'] }}" }));
  });

  it("refuses a strategy that makes no sense", async () => {
    const bad = [
      { maxConcurrency: 0 },
      { maxConcurrency: "0%" },
      { maxFailures: -1 },
      { maxFailures: "101%" },
      { minSuccessTime: "1d" },
      { progressDeadline: "0s" },
    ];
    for (const strategy of bad)
      await refuses(rolloutOf([configMap()], { strategy }), new RegExp(Object.keys(strategy)[0]));
    const strategy = { maxConcurrency: "25%", maxFailures: "0%", minSuccessTime: "1h30m", progressDeadline: "off" };
    await submit(rolloutOf([configMap()], { strategy }));
  });

  it("asks execute-as of whoever sets an executor or changes what it runs, and keeps once as it is", async () => {
    const { client } = plane;
    const account = uniqueName("author");
    const headers = { "impersonate-user": `system:serviceaccount:${systemNamespace}:${account}` };
    const runAs = (name) => ({
      executor: { subject: { type: "ServiceAccount", serviceAccount: { namespace: "shop", name } } },
    });
    await grant(client, account, [
      { apiGroups: [nodeRollouts.group], resources: ["noderollouts"], verbs: ["create", "patch"] },
      {
        apiGroups: [manifestWorks.group],
        resources: ["manifestworks"],
        resourceNames: ["system:serviceaccount:shop:mine"],
        verbs: ["execute-as"],
      },
    ]);
    await eventually(() => submit(rolloutOf([configMap()], {}, runAs("mine")), { headers }));
    const forbidden = { code: 403, message: /needs the verb execute-as .* system:serviceaccount:shop:theirs/ };
    await assert.rejects(submit(rolloutOf([configMap()], {}, runAs("theirs")), { headers }), forbidden);

    const { metadata } = await client.create(nodeRollouts, rolloutOf([configMap()], {}, runAs("theirs")));
    const edit = (spec) =>
      client.request({
        method: "PATCH",
        path: `/apis/nodeward.dev/v1alpha1/noderollouts/${metadata.name}`,
        headers: { ...headers, "content-type": "application/merge-patch+json" },
        body: { spec },
      });
    await assert.rejects(edit({ template: { workload: { manifests: [configMap("x-${{ node.name }}")] } } }), forbidden);
    await assert.rejects(edit({ poolName: "other" }), forbidden);
    await assert.rejects(edit({ once: true }), { code: 422, message: /once cannot be changed/ });
    await edit({ paused: true });
    await client.delete(nodeRollouts, { name: metadata.name });
  });
});
