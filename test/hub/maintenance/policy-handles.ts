import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { maintenancePolicies } from "../../../api/resources.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { nodes } from "../../../kube/nodes.ts";
import { eventually } from "../../support/wait.ts";

/** For a `describe`, after the hook that makes the rig: its policies, which go at the end of each test. */
export function usePolicies(rig: { client: KubeClient }) {
  const policies = {
    says: (name: string, type: string, reason: string, message = /./) =>
      eventually(async () => {
        const policy = await rig.client.get(maintenancePolicies, { name });
        const said = findCondition(policy.status?.conditions, type);
        assert.deepEqual([said?.reason, said?.observedGeneration], [reason, policy.metadata.generation], said?.message);
        assert.match(said.message, message);
        return policy;
      }),
    /** Returns once the hub has seen it. */
    async create(name: string, spec: object, ready = "InEffect") {
      await rig.client.create(maintenancePolicies, { metadata: { name }, spec });
      return policies.says(name, "Ready", ready);
    },
    edit: (name: string, spec: object) => rig.client.patch(maintenancePolicies, { name }, { spec }),
    remove: (name: string) => rig.client.delete(maintenancePolicies, { name }),
    label: (name: string, labels: object) => rig.client.patch(nodes, { name }, { metadata: { labels } }),
  };
  afterEach(async () => {
    for (const { metadata } of (await rig.client.list(maintenancePolicies)).items) await policies.remove(metadata.name);
  });
  return policies;
}
