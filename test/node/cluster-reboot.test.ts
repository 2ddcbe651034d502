import assert from "node:assert/strict";
import { phaseOf } from "../../api/maintenance.ts";
import { rebootAnnotations, rebootRecordOn } from "../../api/maintenance-reboots.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import { Informer } from "../../kube/informer.ts";
import { nodes } from "../../kube/nodes.ts";
import { pods } from "../../kube/workload-kinds.ts";
import { loggedScope } from "../support/rig.ts";
import { appNamespace, named, sharedInstallation } from "./support/installation.ts";
import { claimSpec, statefulSet } from "./support/workloads.ts";

const policy = {
  ...named("nodeward.dev/v1alpha1", "MaintenancePolicy", "reboots"),
  spec: { reboot: { whenFileExists: "/var/run/reboot-required" } },
};

function databaseOn(node: string) {
  const container = { volumeMounts: [{ name: "data", mountPath: "/data" }] };
  const spec = { nodeSelector: { "kubernetes.io/hostname": node } };
  return statefulSet(`db-${node}`, { container, spec }, [
    { metadata: { name: "data" }, spec: claimSpec("thick", "32Mi") },
  ]);
}

const podOn = (node: string) => named("v1", "Pod", `db-${node}-0`, appNamespace);

describe("a policy's reboots on real kubelets", () => {
  let lab;
  before(async function () {
    lab = await sharedInstallation(this);
  });

  it("drains and reboots both nodes in turn when a file is touched, and their databases come back whole", async function () {
    this.timeout(1_800_000);
    const names: string[] = lab.nodes.map(({ name }) => name);
    const onEach = (script: string) => Promise.all(names.map((name) => lab.exec(podOn(name), "sh", "-ec", script)));
    const bootIDs = () => Promise.all(lab.nodes.map((node) => node.bootID()));
    for (const name of names) await lab.create(databaseOn(name));
    for (const name of names) await lab.ready(podOn(name));
    const written = await onEach("head -c 1048576 /dev/urandom >/data/rows; sha256sum /data/rows");
    const before = await bootIDs();

    const { scope, stop } = loggedScope("observer");
    const { client } = lab.plane;
    const [requests, watchedNodes] = [
      new Informer(scope, client, nodeMaintenances),
      new Informer(scope, client, nodes),
    ];
    const databases = new Informer(scope, client, pods, { selection: { namespace: appNamespace } });
    await Promise.all([requests, watchedNodes, databases].map(({ whenSynced }) => whenSynced));
    const isServing = (node: string) => {
      const { metadata, status } = databases.get(`${appNamespace}/db-${node}-0`) ?? {};
      return !metadata?.deletionTimestamp && status?.conditions?.[0]?.status === "True";
    };
    const orders = [];
    let mostAtOnce = 0;
    requests.onChange(() => {
      mostAtOnce = Math.max(mostAtOnce, [...requests.values()].filter((each) => phaseOf(each) !== "Pending").length);
    });
    watchedNodes.onChange((node, after, earlier) => {
      if (!rebootRecordOn(after) || rebootRecordOn(earlier)) return;
      orders.push({ node, isCordoned: after.spec.unschedulable, serving: names.filter(isServing) });
    });

    // The reboots of earlier tests would make these look like a loop.
    const annotations = { [rebootAnnotations.survivors]: null };
    for (const name of names) await lab.patch(named("v1", "Node", name), { metadata: { annotations } });
    await lab.create(policy);
    for (const { guest } of lab.nodes) await guest.run(["touch", "/var/run/reboot-required"]);
    for (const count of [1, 2]) {
      await lab.patiently(() => assert.ok(orders.length >= count));
      await lab.patiently(() => assert.equal(rebootRecordOn(watchedNodes.get(orders[count - 1].node)), undefined));
    }
    await lab.until(policy, ({ conditions }) => conditions.some(({ reason }) => reason === "NoneNeeded"));
    await stop();

    assert.deepEqual(
      orders.toSorted((left, right) => left.node.localeCompare(right.node)),
      names.map((node) => ({ node, isCordoned: true, serving: names.filter((other) => other !== node) })),
    );
    assert.deepEqual([mostAtOnce, requests.size], [1, 0]);
    assert.ok([...watchedNodes.values()].every(({ spec }) => !spec.unschedulable));
    assert.equal(new Set([...before, ...(await bootIDs())]).size, 4);
    assert.deepEqual(await onEach("sha256sum /data/rows"), written);
  });
});
