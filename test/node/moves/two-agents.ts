import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { mkdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { volumeMoves } from "../../../api/resources.ts";
import { deviceLabelPrefix } from "../../../api/storage-names.ts";
import { findExecutable, pathDirectories } from "../../../cli/sandbox/run.ts";
import { nodes } from "../../../kube/nodes.ts";
import { claimsRig, removeNodes } from "../../hub/claims/rig.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { runHub } from "../../support/rig.ts";
import { groupSpec, listVolumes } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { agentPorts, runGuestAgent } from "../support/agent.ts";
import { bootGuest } from "../support/guest.ts";

export const patiently = { timeoutMs: 600_000, pauseMs: 100 };

/** Stands before the programs of a move. One whose command line matches the trap does its work, and then never ends. */
async function trapsIn(dir: string) {
  await mkdir(dir);
  for (const name of ["lvm", "dmsetup"]) {
    const real = findExecutable(name, pathDirectories(process.env));
    const script = `#!/bin/sh
[ -e ${dir}/trap ] && read -r trap < ${dir}/trap
case "${name} $*" in $trap) ${real} "$@" > /dev/null; : > ${dir}/sprung; while [ -e ${dir}/trap ]; do sleep 1; done; exit 1;; esac
exec ${real} "$@"
`;
    await writeFile(join(dir, name), script, { mode: 0o755 });
  }
  return {
    set: (pattern: string) => writeFile(join(dir, "trap"), `${pattern}\n`),
    sprung: () => eventually(() => assert.ok(existsSync(join(dir, "sprung")), "no trap has sprung"), patiently),
    clear: () => Promise.all(["trap", "sprung"].map((name) => rm(join(dir, name), { force: true }))),
  };
}

/** Two nodes in one guest, each an agent with a disk, a group and a thin pool. The test plays their pods. */
export async function startTwoAgents({ poolSize = "256Mi" } = {}) {
  const plane = await sharedControlPlane();
  const { client } = plane;
  await removeNodes(plane);
  const [hub, rig] = await Promise.all([runHub(plane), claimsRig(plane, patiently)]);
  const vgNames = ["left", "right"];
  const disks = vgNames.map((serial) => ({ serial, sizeBytes: 4 * 2 ** 30 }));
  const guest = await bootGuest({ disks, ports: agentPorts(plane, hub) });

  async function addNode(vgName: string, at: number) {
    const bin = join(guest.sharedDir, vgName);
    const traps = await trapsIn(bin);
    const flags = async () =>
      [
        ["--works", "off", "--filesystem-interval", "off", "--move-host", "127.0.0.1", "--move-port", `${9743 + at}`],
        ["--devices", await guest.disks[at].path()],
      ].flat();
    const env = { PATH: `${bin}:/usr/sbin:/usr/bin:/sbin:/bin` };
    const agent = await runGuestAgent(plane, hub, guest, { flags: await flags(), env });
    const [name, group] = [agent.node, uniqueName(vgName)];
    const status = { capacity: { pods: "110" }, conditions: [{ type: "Ready", status: "True" }] };
    await client.patch(nodes, { name }, { status }, { subresource: "status" });
    await client.patch(nodes, { name }, { spec: { taints: null } });
    const blockDeviceSelector = { matchLabels: { [`${deviceLabelPrefix}serial`]: vgName } };
    const thinPools = [{ name: "pool", size: poolSize, allocationLimit: "900%" }];
    await rig.groups.create(group, groupSpec(name, vgName, { blockDeviceSelector, thinPools }));
    await rig.mark(name, group);
    await rig.groups.until(group, ({ phase, thinPools: pools }) => phase === "Ready" && pools?.[0]?.ready);
    return {
      name,
      vgName,
      agent,
      traps,
      restart: async () => agent.restart({ flags: await flags() }),
      lvs: () => listVolumes((...args) => guest.run(["lvm", ...args, vgName], patiently)),
    };
  }

  const [left, right] = await Promise.all(vgNames.map(addNode));
  const classes = {
    thin: await rig.addClass({ thinPool: "pool" }),
    thick: await rig.addClass({ zeroNewVolumes: "false" }),
  };
  const { namespace } = rig;
  const deviceOf = async (claim: string, { vgName }) => {
    const { volumeHandle } = (await rig.bound(claim)).spec.csi;
    return `/dev/${vgName}/${(await rig.volumes.get(volumeHandle)).spec.actualLVNameOnTheNode}`;
  };
  return {
    guest,
    left,
    right,
    deviceOf,
    run: (script: string) => guest.run(script, patiently),
    /** Gives its device. */
    async claim(name: string, type: keyof typeof classes, node, more = {}) {
      await rig.create(name, classes[type], { node: node.name, ...more });
      return deviceOf(name, node);
    },
    async move(claimName: string, to, spec = {}) {
      const id = { namespace, name: uniqueName(claimName) };
      await client.create(volumeMoves, { metadata: id, spec: { claimName, toNode: to.name, ...spec } });
      const until = (check) =>
        eventually(async () => {
          const { status } = await client.get(volumeMoves, id);
          assert.ok(status?.phase === "Failed" || (status && check(status)), JSON.stringify(status));
          return status;
        }, patiently).then((status) => (check(status) ? status : assert.fail(JSON.stringify(status))));
      return {
        until,
        reaches: (phase: string) => until((status) => status.phase === phase),
        patch: (changes) => client.patch(volumeMoves, id, { spec: changes }),
      };
    },
    stop: () => Promise.all([guest.stop(), hub.stop()]),
  };
}
