import { csiDriverName } from "../../api/csi-names.ts";
import type { LvmVolumeGroup } from "../../api/kinds/lvm-volume-group.ts";
import { matchesSelector } from "../../api/label-selector.ts";
import { whyNoMirrorIn } from "../../api/mirrors.ts";
import { crdNameOf, type KubeObject, resourceOf } from "../../api/object.ts";
import { nodeConditions } from "../../api/reasons/nodes.ts";
import { lvmVolumeGroups } from "../../api/resources.ts";
import { optionsOf, waitsForConsumer } from "../../hub/claims/class-options.ts";
import { customResourceDefinitions } from "../../kube/built-in.ts";
import { snapshotClasses, snapshotContents, volumeSnapshots } from "../../kube/snapshot-kinds.ts";
import { type StorageClass, storageClasses } from "../../kube/volume-kinds.ts";
import {
  argumentsOf,
  type CheckContext,
  failed,
  reinstall,
  skipped,
  unless,
  type Verdict,
  type Workload,
  warning,
} from "./check.ts";
import { activeAgents, namesOf } from "./fleet-checks.ts";

const csiDrivers = resourceOf<KubeObject & { spec: { attachRequired?: boolean; storageCapacity?: boolean } }>(
  { apiVersion: "storage.k8s.io/v1", kind: "CSIDriver" },
  false,
);
const csiNodes = resourceOf<KubeObject & { spec: { drivers?: { name: string }[] | null } }>(
  { apiVersion: "storage.k8s.io/v1", kind: "CSINode" },
  false,
);

export async function checkCsiDriver(context: CheckContext): Promise<Verdict[]> {
  if (!argumentsOf(await context.daemonSet()).some((each) => each.startsWith("--kubelet-directory"))) {
    return [skipped("no DaemonSet runs the agents with CSI")];
  }
  const [driver, nodes, agents] = await Promise.all([
    context.client.get(csiDrivers, { name: csiDriverName }),
    context.all(csiNodes),
    activeAgents(context),
  ]);
  if (!driver)
    return [failed(`${csiDriverName} is not installed, so pods wait for an attachment that never comes`, reinstall)];
  const serving = nodes.filter(({ spec }) => spec.drivers?.some(({ name }) => name === csiDriverName));
  const registered = new Set(serving.map(({ metadata }) => metadata.name));
  const needed = [nodeConditions.connected, nodeConditions.storageReady];
  const unknown = agents.filter(
    ({ metadata, status }) => needed.every((type) => type.isTrue(status?.conditions)) && !registered.has(metadata.name),
  );
  const replace = `kubectl delete csidriver ${csiDriverName}, then ${reinstall}`;
  const findings = [
    driver.spec.attachRequired !== false && failed("attachRequired is not false, so no pod gets its volume", replace),
    !driver.spec.storageCapacity &&
      warning("storageCapacity is off, so the scheduler picks nodes that are full", replace),
    unknown.length > 0 &&
      failed(
        `the kubelet does not know it on ${namesOf(unknown)}`,
        "set the value agent.hostPaths.kubelet to the kubelet's --root-dir",
      ),
  ];
  return unless(findings, `${csiDriverName} is registered on ${registered.size} nodes`);
}

function classVerdict(storageClass: StorageClass, groups: readonly LvmVolumeGroup[]): Verdict | false {
  const { name } = storageClass.metadata;
  const options = optionsOf(storageClass);
  if (typeof options === "string")
    return failed(options, "make the class anew, since its parameters cannot be changed");
  const { groupSelector, thinPool, mirrored } = options;
  const usable = groups.filter(
    ({ metadata, status }) =>
      status?.phase === "Ready" &&
      matchesSelector(groupSelector, metadata.labels) &&
      !whyNoMirrorIn(metadata, { group: metadata.name, pool: thinPool, mirrored }) &&
      (!thinPool || status.thinPools?.some((pool) => pool.name === thinPool)),
  );
  if (usable.length === 0) {
    const needs = thinPool
      ? ` that has the ${mirrored ? "mirrored " : ""}thin pool ${thinPool}`
      : mirrored && " on two disks";
    const message = `${name} selects no Ready group${needs || ""}`;
    return failed(message, "compare its parameters with: kubectl get lvg --show-labels");
  }
  const fix = "make the class anew with volumeBindingMode: WaitForFirstConsumer";
  return (
    !waitsForConsumer(storageClass) && warning(`${name} places a volume before it knows where the pod can run`, fix)
  );
}

export async function checkStorageClasses(context: CheckContext): Promise<Verdict[]> {
  const classes = (await context.all(storageClasses)).filter(({ provisioner }) => provisioner === csiDriverName);
  if (classes.length === 0) return [skipped(`none has the provisioner ${csiDriverName}`)];
  if (!(await context.apis()).includes("storage")) {
    return [
      failed(
        `the hub runs with --storage off, so nothing serves ${namesOf(classes)}`,
        "set the value storage.controllers",
      ),
    ];
  }
  const groups = await context.all(lvmVolumeGroups);
  return unless(
    classes.map((each) => classVerdict(each, groups)),
    `${namesOf(classes)} can be served`,
  );
}

const deployments = resourceOf<Workload>({ apiVersion: "apps/v1", kind: "Deployment" });

/** Nothing else needs the standard snapshot API, so its absence is no fault until a class asks for it. */
export async function checkVolumeSnapshots(context: CheckContext): Promise<Verdict[]> {
  const { client } = context;
  if (!(await context.apis()).includes("storage")) return [skipped("the hub runs with --storage off")];
  const names = [volumeSnapshots, snapshotContents, snapshotClasses].map(crdNameOf);
  const crds = await Promise.all(names.map((name) => client.get(customResourceDefinitions, { name })));
  const lacking = names.filter((_, at) => !crds[at]);
  const install = "install the CRDs and the snapshot-controller of kubernetes-csi/external-snapshotter";
  if (lacking.length === names.length)
    return [{ ...skipped("the cluster lacks their CRDs, which backups and clones do not need"), fix: install }];
  if (lacking.length > 0) return [warning(`the cluster lacks the CRD ${lacking.join(" and ")}`, install)];
  const classes = (await context.all(snapshotClasses)).filter(({ driver }) => driver === csiDriverName);
  if (classes.length === 0) {
    const fix = `make a VolumeSnapshotClass with driver: ${csiDriverName} and deletionPolicy: Delete`;
    return [{ ...skipped(`no VolumeSnapshotClass has the driver ${csiDriverName}`), fix }];
  }
  const images = await context.all(deployments, ({ spec, status }) =>
    status?.readyReplicas ? spec.template.spec.containers.map(({ image }) => image) : [],
  );
  const hasController = images.flat().some((image) => image?.includes("snapshot-controller"));
  const findings = [
    !hasController &&
      warning("no Deployment has a ready snapshot-controller, and no snapshot is cut without one", install),
    ...classes.map(({ metadata: { name }, parameters = {} }) => {
      const [unknown] = Object.keys(parameters);
      return unknown !== undefined && failed(`${name} has the parameter ${unknown}`, "take its parameters out");
    }),
  ];
  return unless(findings, `${namesOf(classes)} can be served`);
}
