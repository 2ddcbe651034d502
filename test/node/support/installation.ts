import assert from "node:assert/strict";
import { resolve } from "node:path";
import { csiDriverName } from "../../../api/csi-names.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { ignoring } from "../../../kube/api-error.ts";
import { messageOf } from "../../../kube/log.ts";
import { atEnd, scratchDirectory } from "../../support/clean-up.ts";
import { removeLab, replaceCluster, startLab } from "./lab.ts";
import { appNamespace, type HubPlace, type Installation, named, openLab } from "./lab-handles.ts";

export { appNamespace, type Installation, named } from "./lab-handles.ts";

const storageClasses = {
  thick: {},
  thin: { thinPool: "pool" },
  "thin-xfs": { thinPool: "pool", "csi.storage.k8s.io/fstype": "xfs" },
};

/** In the order of their removal: what makes objects goes before them. */
const testsMake = [
  ["backuppolicies", "maintenancepolicies", "noderollouts", "nodepools"],
  ["volumemoves", "nodemaintenances", "manifestworks", "statefulsets"],
  ["pods"],
  ["persistentvolumeclaims", "volumebackups"],
  ["persistentvolumes", "lvmlogicalvolumesnapshots", "lvmlogicalvolumes", "backupstores"],
];

async function addStorageClasses(lab: Installation): Promise<Installation> {
  for (const [name, parameters] of Object.entries(storageClasses)) {
    const fields = {
      provisioner: csiDriverName,
      volumeBindingMode: "WaitForFirstConsumer",
      allowVolumeExpansion: true,
    };
    await ignoring([409], lab.create({ ...named("storage.k8s.io/v1", "StorageClass", name), ...fields, parameters }));
  }
  return lab;
}

/** Removes what earlier tests left. It throws if they have done the cluster lasting harm. */
async function clear(lab: Installation, place: HubPlace): Promise<void> {
  for (const node of lab.nodes) {
    await node.assertRunning();
    const agent = await lab.get(named("nodeward.dev/v1alpha1", "NodeAgent", node.name));
    assert.ok(
      agent && !agent.metadata.deletionTimestamp && agent.spec.desiredState !== "Delete",
      `${node.name} is retired`,
    );
  }
  const served = (await lab.kubectl("api-resources", "--output=name")).split("\n").map((name) => name.split(".")[0]);
  for (const group of testsMake) {
    const kinds = group.filter((kind) => served.includes(kind)).join(",");
    const where = group.includes("pods") ? `--namespace=${appNamespace}` : "--all-namespaces";
    await lab.kubectl("delete", kinds, "--all", where, "--timeout=3m");
  }
  await lab.kubectl("uncordon", ...lab.nodes.map(({ name }) => name));
  await lab.placeHub(place);
  for (const { blankDisks } of lab.nodes) for (const disk of blankDisks) if (!disk.plugged) await disk.plug();
  await lab.settled();
}

async function startOwnLab(place: HubPlace): Promise<Installation> {
  const dir = await scratchDirectory();
  atEnd(() => removeLab(dir));
  await startLab(dir, place);
  return openLab(dir);
}

let shared: Promise<Installation> | undefined;

/** Replaces the shared lab's cluster with an empty one. Only the store stays, and earlier handles are of no use. */
export function emptyCluster(lab: Installation, hub: HubPlace): Promise<Installation> {
  shared = replaceCluster(lab, hub).then(addStorageClasses);
  return shared;
}

/**
 * The lab of the whole run, or the one in TEST_LAB, with no workload or volume in it. It has the StorageClasses thick,
 * thin and thin-xfs.
 */
export async function sharedInstallation(
  hook: { timeout(ms: number): void },
  hub: HubPlace = "host",
): Promise<Installation> {
  // The first call builds the images, perhaps from nothing.
  hook.timeout(3_600_000);
  const { TEST_LAB } = process.env;
  shared ??= TEST_LAB ? openLab(resolve(TEST_LAB)) : startOwnLab(hub);
  const lab = await shared;
  try {
    await clear(lab, hub);
  } catch (error) {
    console.log(`Replacing the cluster: ${messageOf(error)}`);
    return emptyCluster(lab, hub);
  }
  return addStorageClasses(lab);
}

/** As `npm run lab --`, without its build. */
export function labCommand(...args: string[]): Promise<string> {
  return run(process.execPath, ["--import=tsx", "test/node/support/lab-command.ts", ...args], { timeoutMs: 600_000 });
}
