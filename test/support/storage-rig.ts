import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { chmod, mkdir, readFile, rename, rm, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { eraseEnds } from "../../agent/storage/devices/raw.ts";
import { findCondition } from "../../api/conditions.ts";
import { lvmLogicalVolumeSnapshots, lvmLogicalVolumes, lvmVolumeGroups, nodeAgents } from "../../api/resources.ts";
import { findExecutable, pathDirectories, run } from "../../cli/sandbox/run.ts";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { type TestControlPlane, uniqueName } from "./control-plane.ts";
import { startLoopGroup } from "./loop-group.ts";
import { loggedScope, runAgent } from "./rig.ts";
import { eventually } from "./wait.ts";

/** Short ways to make, read and wait for the objects of one storage kind. */
export function objectsOf(client: KubeClient, resource, waiting = {}) {
  const get = (name: string) => client.get(resource, { name });
  const until = (name: string, check) =>
    eventually(async () => {
      const object = await get(name);
      assert.ok(object?.status && check(object.status, object), `${name}: ${JSON.stringify(object?.status)}`);
      return object;
    }, waiting);
  return {
    get,
    until,
    create: (name: string, spec: object, metadata = {}) =>
      client.create(resource, { metadata: { name, ...metadata }, spec }),
    patch: (name: string, patch: object) => client.patch(resource, { name }, patch),
    annotate: (name: string, annotations: object) => client.patch(resource, { name }, { metadata: { annotations } }),
    delete: (name: string) => client.delete(resource, { name }),
    /** Waits for the phase to be reported for the present spec. */
    phase: (name: string, phase: string) =>
      until(
        name,
        (status, { metadata }) => status.phase === phase && status.observedGeneration === metadata.generation,
      ),
    /** Waits for a condition's reason, and gives the condition. */
    async reason(name: string, reason: string, type = "Ready") {
      const { status } = await until(name, ({ conditions }) => findCondition(conditions, type)?.reason === reason);
      return findCondition(status.conditions, type);
    },
    gone: (name: string) => eventually(async () => assert.equal(JSON.stringify(await get(name)), undefined), waiting),
    /** Removes the object without its agent's answer, as the loss of etcd would. */
    async vanish(name: string) {
      await client.patch(resource, { name }, { metadata: { finalizers: null } });
      await client.delete(resource, { name });
    },
  };
}

export function storageObjects(client: KubeClient, waiting = {}) {
  return {
    groups: objectsOf(client, lvmVolumeGroups, waiting),
    volumes: objectsOf(client, lvmLogicalVolumes, waiting),
    snapshots: objectsOf(client, lvmLogicalVolumeSnapshots, waiting),
  };
}

export function groupSpec(nodeName: string, vgName: string, layout: object) {
  return { type: "Local", local: { nodeName }, actualVGNameOnTheNode: vgName, ...layout };
}

export function thick(group: string, name: string, size: string | number, more = {}) {
  return { type: "Thick", lvmVolumeGroupName: group, actualLVNameOnTheNode: name, size, ...more };
}

/**
 * Stands before the real lvm on the agent's PATH. It logs each command, and if a fault is set for it, runs that shell
 * text in its place: there `lvm "$@"` is the real command, and `hold` waits until the fault is lifted.
 */
export async function wrapLvm(dir: string) {
  const bin = join(dir, "bin");
  await mkdir(bin);
  const real = findExecutable("lvm", pathDirectories(process.env));
  await writeFile(join(bin, "calls"), "");
  await writeFile(
    join(bin, "lvm"),
    `#!/bin/sh
here="\${0%/*}" command="$1"
lvm() { ${real} "$@"; }
hold() { : > "$here/$command.held"; while [ -e "$here/$command.fault" ]; do sleep 0.02; done; }
echo "$*" >> "$here/calls"
if fault=$(cat "$here/$command.fault" 2>/dev/null); then eval "$fault"; else exec ${real} "$@"; fi
`,
  );
  await chmod(join(bin, "lvm"), 0o755);
  return {
    path: `${bin}:${process.env.PATH}`,
    calls: async (command = "", about = "") =>
      (await readFile(join(bin, "calls"), "utf8"))
        .split("\n")
        .filter((line) => line !== "" && line.startsWith(command) && line.includes(about)),
    async fault(command: string, shell: string) {
      const [fault, held] = ["fault", "held"].map((suffix) => join(bin, `${command}.${suffix}`));
      await rm(held, { force: true });
      await writeFile(`${fault}.new`, shell);
      await rename(`${fault}.new`, fault);
      return {
        reached: () => eventually(() => assert.ok(existsSync(held), `no ${command} was held`)),
        lift: () => rm(fault, { force: true }),
      };
    },
  };
}

/** What LVM itself has, by name. */
export async function listVolumes(lvm: (...args: string[]) => Promise<string>) {
  const columns = "lv_name,lv_uuid,lv_size,lv_tags,lv_attr";
  const report = await lvm("lvs", "--reportformat=json", "--units=b", "--nosuffix", "-o", columns);
  return Object.fromEntries(JSON.parse(report).report[0].lv.map((row) => [row.lv_name, row]));
}

/** Loop devices keep their numbers while they are "pulled", so that no other program can get one that our LVM accepts. */
function loopDisk(dir: string, path: string, number: number) {
  const file = join(dir, `disk-${number}.img`);
  const resize = async (sizeBytes: number) => {
    await truncate(file, sizeBytes);
    await run("losetup", ["--set-capacity", path]);
  };
  return {
    path,
    file,
    resize,
    async pull() {
      await run("cp", ["--sparse=always", file, `${file}.pulled`]);
      await resize(0);
    },
    async plug() {
      await run("cp", ["--sparse=always", `${file}.pulled`, file]);
      await run("losetup", ["--set-capacity", path]);
    },
  };
}

/**
 * An agent that sees the loop devices of one group and nothing else. It returns once the group is imported and Ready.
 * With `blank` there is no group on the disks.
 */
export async function startStorageNode(
  plane: TestControlPlane,
  hub,
  { agentOptions = {}, blank = false, ...disks } = {},
) {
  const group = await startLoopGroup(uniqueName("group"), disks);
  if (blank) for (const path of group.devices) await eraseEnds(path);
  const wrapper = await wrapLvm(group.dir);
  const agent = await runAgent(plane, hub, {
    storage: "on",
    storageEnv: { ...group.env, PATH: wrapper.path },
    devices: group.devices,
    fileDeviceDirectory: join(group.dir, "files"),
    ...agentOptions,
  });
  if (!blank) await storageObjects(plane.client).groups.phase(group.name, "Ready");
  return {
    group,
    agent,
    wrapper,
    disks: group.devices.map((path, at) => loopDisk(group.dir, path, at + 1)),
    lvs: () => listVolumes((...args) => group.lvm(...args)),
    status: async () => (await plane.client.get(nodeAgents, { name: agent.node })).status,
    async stop() {
      await agent.stop();
      await group.remove();
    },
  };
}

/** Every state that the objects of a kind pass through from now on. */
export async function recordStates(client: KubeClient, resource) {
  const { scope, stop } = loggedScope("recorder");
  const informer = new Informer(scope, client, resource);
  await informer.whenSynced;
  const states = [];
  informer.onChange((_, object) => object && states.push(object));
  return { stop, of: (uid: string) => states.filter(({ metadata }) => metadata.uid === uid) };
}
