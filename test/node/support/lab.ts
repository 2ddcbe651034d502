import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { mkdir, readdir, realpath, rm, rmdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { silentScope } from "../../../cli/client.ts";
import { Daemon } from "../../../cli/sandbox/daemon.ts";
import { freePort } from "../../../cli/sandbox/ports.ts";
import { findPrograms } from "../../../cli/sandbox/programs.ts";
import { type S3Access, startS3Server } from "../../../cli/sandbox/s3-server.ts";
import { systemNamespace } from "../../support/control-plane.ts";
import { clusterPrograms, createCluster, haltCluster, installSystems, layoutOf, removeCluster } from "./cluster.ts";
import { clusterPackages, installPackages, prepareHost } from "./host.ts";
import { buildImages, images } from "./images.ts";
import {
  appNamespace,
  type HubPlace,
  type HubSetting,
  handlesOn,
  hubSettingFile,
  type Installation,
  type LabFile,
  labFile,
  named,
  openLab,
} from "./lab-handles.ts";

// A lab is a directory with an S3 server and a cluster in which the chart is installed. This file makes and removes
// one, and lab-handles.ts acts on it.

/** Written before anything else, and removed last. Without it nothing in a directory is ours. */
const markerName = ".nodeward-lab";
const ownEntries = ["lab.json", "images", "logs", "run", "s3"];

const startedAt = performance.now();
const progress = (step: string) => console.log(`${Math.round((performance.now() - startedAt) / 1000)} s: ${step}`);

/** False for an empty or missing directory. It refuses one that holds something else. */
async function holdsLab(dir: string): Promise<boolean> {
  const entries = existsSync(dir) ? await readdir(dir) : [];
  if (entries.length > 0 && !entries.includes(markerName))
    throw new Error(`${dir} is not a lab, and holds other files: give --dir an empty or new directory`);
  return entries.length > 0;
}

async function claimDirectory(dir: string): Promise<string> {
  if (await holdsLab(dir)) {
    if (Daemon.allIn(dir).some(({ pid }) => pid !== undefined))
      throw new Error(`a lab is already running in ${dir}: end it with "npm run lab -- down --dir ${dir}"`);
    await removeLab(dir);
  }
  await mkdir(dir, { recursive: true, mode: 0o700 });
  await writeFile(join(dir, markerName), "");
  return realpath(dir);
}

function volumeGroupOf({ name, volumeGroup, vgName, dataDisk }) {
  return {
    ...named("storage.deckhouse.io/v1alpha1", "LVMVolumeGroup", volumeGroup),
    spec: {
      type: "Local",
      local: { nodeName: name },
      actualVGNameOnTheNode: vgName,
      blockDeviceSelector: { matchLabels: { "status.blockdevice.storage.deckhouse.io/serial": dataDisk.serial } },
      thinPools: [{ name: "pool", size: "8Gi" }],
    },
  };
}

async function installChart(lab: Installation, place: HubPlace): Promise<void> {
  const labels = { "pod-security.kubernetes.io/enforce": "privileged" };
  await lab.create({ apiVersion: "v1", kind: "Namespace", metadata: { name: systemNamespace, labels } });
  await lab.create(named("v1", "Namespace", appNamespace));
  await lab.placeHub(place);
  for (const node of lab.nodes) await lab.patiently(() => lab.create(volumeGroupOf(node)));
}

async function untilSettled(lab: Installation): Promise<void> {
  progress("Waiting for the hub, the agents and their groups");
  const published = () => lab.get(named("v1", "ConfigMap", "nodeward-ca", systemNamespace));
  if (await published()) return lab.settled();
  // The agents' pods wait for it, and by then the kubelet looks only once a minute. A new pod saves that minute.
  await lab.patiently(async () => assert.ok(await published()));
  for (const { metadata, status } of await lab.podsOf("agent"))
    if (status.phase === "Pending") await lab.remove(named("v1", "Pod", metadata.name, systemNamespace));
  await lab.settled();
}

/** `building` ends when the lab's images are there. */
async function startCluster(
  dir: string,
  store: S3Access,
  place: HubPlace,
  building = Promise.resolve(),
): Promise<void> {
  const scope = silentScope();
  const creating = async () => {
    const hub: HubSetting = { place, port: await freePort() };
    const { plane, nodes } = await createCluster(scope, dir, [Number(new URL(store.endpoint).port), hub.port]);
    await writeFile(hubSettingFile(dir), JSON.stringify(hub));
    const { kubeconfig, server, caFile, token } = plane;
    const described: LabFile = {
      kubeconfig,
      server,
      caFile,
      token,
      image: images.busybox,
      store,
      nodes: nodes.map(({ name, volumeGroup, dataDisk, blankDisks }) => {
        return { name, volumeGroup, diskFiles: [dataDisk, ...blankDisks].map(({ file }) => file) };
      }),
    };
    const lab = await handlesOn(scope, dir, described, 1_800_000);
    await installChart(lab, place);
    return { lab, described };
  };
  try {
    // Both must have ended before a failure is cleared away.
    const steps = [creating(), building] as const;
    await Promise.allSettled(steps);
    const [{ lab, described }] = await Promise.all(steps);
    progress("Unpacking the images");
    await installSystems(dir, lab.nodes);
    progress("Booting the nodes");
    await Promise.all(lab.nodes.map((node) => node.boot()));
    await untilSettled(lab);
    await writeFile(labFile(dir), `${JSON.stringify(described, null, 2)}\n`, { mode: 0o600 });
    progress("The cluster is up");
  } finally {
    await scope.close();
  }
}

/** Starts a lab in the background. If that fails, its processes end and its logs stay. */
export async function startLab(given: string, place: HubPlace): Promise<void> {
  if (process.getuid() !== 0) throw new Error("a lab needs root, to build and unpack the images");
  const dir = await claimDirectory(given);
  try {
    await prepareHost();
    await installPackages(clusterPackages);
    await clusterPrograms();
    const { weed } = await findPrograms(["weed", "restic"], { env: process.env, progress });
    const { access } = await startS3Server({ dir, program: weed });
    progress("Building the images, and starting the control plane");
    await startCluster(dir, access, place, buildImages(layoutOf(dir).imagesDir));
  } catch (error) {
    await haltLab(dir);
    throw error;
  }
}

/** Replaces the control plane and both nodes, disks and all, with new ones. The store and the images stay. */
export async function replaceCluster(lab: Installation, place = lab.hubPlace()): Promise<Installation> {
  await lab.close();
  await rm(labFile(lab.dir));
  await removeCluster(lab.dir);
  await startCluster(lab.dir, lab.store, place);
  return openLab(lab.dir);
}

async function haltLab(dir: string): Promise<void> {
  await Promise.all([haltCluster(dir), ...Daemon.allIn(dir).map((daemon) => daemon.kill())]);
}

/** Removes all that `startLab` made, however far it came. Files that others put in `dir` stay. Says if there was a lab. */
export async function removeLab(dir: string): Promise<boolean> {
  if (!(await holdsLab(dir))) return false;
  await haltLab(dir);
  await removeCluster(dir);
  for (const entry of ownEntries) await rm(join(dir, entry), { recursive: true, force: true });
  if ((await readdir(dir)).length > 1) return true;
  await rm(join(dir, markerName));
  await rmdir(await realpath(dir));
  return true;
}
