import assert from "node:assert/strict";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { lvmLogicalVolumeSnapshots, lvmLogicalVolumes, nodeAgents } from "../../../api/resources.ts";
import { storageAnnotations } from "../../../api/storage-names.ts";
import { silentScope } from "../../../cli/client.ts";
import { Informer } from "../../../kube/informer.ts";
import type { Dice } from "../../faults/support/dice.ts";
import { atEnd } from "../../support/clean-up.ts";
import { type TestControlPlane, uniqueName } from "../../support/control-plane.ts";
import { groupSpec, storageObjects, thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { runGuestAgent } from "./agent.ts";
import type { Guest } from "./guest.ts";

/** What the user has asked for, and what they know of it. */
interface Wanted {
  type: "thick" | "thin" | "snapshot";
  mebibytes: number;
  /** What it is a snapshot or a copy of. */
  source?: string;
  /** Of the data that was synced to it, or to its source before it was copied. */
  sum?: string;
  /** As it was first reported Created. */
  uuid?: string;
}

const patiently = { timeoutMs: 240_000 };
const flags = ["--filesystem-interval", "off", "--works", "off", "--lvm-timeout", "4m"];
const dataRange = "bs=256K count=1 status=none";

/** Gives the directory of an `lvm` that adds a character to `file` as each writing command starts. */
async function countingLvm({ sharedDir }: Guest, file: string): Promise<string> {
  const bin = join(sharedDir, "counting");
  await mkdir(bin);
  const count = `case $1 in lvcreate | lvextend | lvremove) echo $$ >/run/last-write; printf . >>'${file}' ;; esac`;
  await writeFile(join(bin, "lvm"), `#!/bin/sh\n${count}\nexec /usr/sbin/lvm "$@"\n`, { mode: 0o755 });
  return bin;
}

/** A user of thick and thin volumes and snapshots, on a node whose agent or power is cut in the middle of LVM's writes. */
export async function startStorageFaults(plane: TestControlPlane, hub, guest: Guest, dice: Dice) {
  const { groups, volumes, snapshots } = storageObjects(plane.client, patiently);
  const writes = join(guest.sharedDir, "writes");
  const PATH = `${await countingLvm(guest, writes)}:/usr/sbin:/usr/bin`;
  const agent = await runGuestAgent(plane, hub, guest, { flags, env: { PATH } });
  const group = uniqueName("group");
  const blockDeviceSelector = { matchLabels: { "status.blockdevice.storage.deckhouse.io/serial": "data" } };
  const thinPools = [{ name: "pool", size: "256Mi", allocationLimit: "1000%" }];
  await groups.create(group, groupSpec(agent.node, "data", { blockDeviceSelector, thinPools }));
  await groups.phase(group, "Ready");

  const wanted = new Map<string, Wanted>();
  const deleted = new Map<string, Wanted>();
  const steps: string[] = [];
  const objectsFor = ({ type }: Wanted) => (type === "snapshot" ? snapshots : volumes);
  const sh = (script: string) => guest.run(script, patiently);
  const namesOf = (test: (each: Wanted, name: string) => unknown) =>
    [...wanted].filter(([name, each]) => test(each, name)).map(([name]) => name);

  const scope = silentScope();
  atEnd(() => scope.close());
  for (const resource of [lvmLogicalVolumes, lvmLogicalVolumeSnapshots]) {
    new Informer(scope, plane.client, resource).onChange((name, now) => {
      if (wanted.has(name) && now?.status?.phase === "Created")
        wanted.get(name).uuid ??= now.metadata.annotations[storageAnnotations.uuid];
    });
  }

  /** Those that have come through a round. Only they are copied, so what a copy must hold is known. */
  let settled = new Set<string>();
  let count = 0;
  function add(type: Wanted["type"], source?: string) {
    const name = `${group}-${type}-${++count}`;
    const { mebibytes = 8, sum, type: sourceType } = wanted.get(source) ?? {};
    wanted.set(name, { type, mebibytes, source, sum });
    steps.push(`create ${name} ${source ?? ""}`);
    if (type === "snapshot") return snapshots.create(name, { lvmLogicalVolumeName: source });
    const kind = sourceType === "snapshot" ? lvmLogicalVolumeSnapshots.kind : lvmLogicalVolumes.kind;
    const thin = { type: "Thin", thin: { poolName: "pool" }, source: source && { kind, name: source } };
    const wipe = dice.below(3) === 0 && { volumeCleanup: "RandomFillSinglePass" };
    return volumes.create(name, thick(group, name, `${mebibytes}Mi`, { ...(type === "thin" && thin), ...wipe }));
  }
  const isNeeded = (name: string) =>
    namesOf(({ source, type }, other) => source === name && (type === "snapshot" || !settled.has(other))).length > 0;
  const pick = (test: (each: Wanted, name: string) => unknown) =>
    dice.pick(namesOf((each, name) => settled.has(name) && test(each, name)));
  const grown = new Set<string>();
  const copyable = (types: string[]) => pick(({ type }, name) => types.includes(type) && !grown.has(name));

  /** One that finds nothing to act on makes a volume. */
  const actions = {
    thick: () => add("thick"),
    snapshot(source = copyable(["thin"])) {
      return add(source ? "snapshot" : "thin", source);
    },
    clone: () => add("thin", copyable(["thin"])),
    restore: () => add("thin", copyable(["snapshot"])),
    grow(name = pick(({ type }, each) => type !== "snapshot" && !isNeeded(each))) {
      if (!name) return add("thin");
      grown.add(name);
      steps.push(`grow ${name}`);
      return volumes.patch(name, { spec: { size: `${(wanted.get(name).mebibytes += 4)}Mi` } });
    },
    delete(name = pick((_, each) => !isNeeded(each))) {
      if (!name) return add("thin");
      steps.push(`delete ${name}`);
      deleted.set(name, wanted.get(name));
      wanted.delete(name);
      return objectsFor(deleted.get(name)).delete(name);
    },
  };
  const faults = {
    async powerCut() {
      await guest.cutPower();
      await guest.boot();
    },
    // With the LVM command that it last started, as when its container ends.
    async kill() {
      await Promise.all([agent.kill(), sh(`kill -KILL "$(cat /run/last-write)" || true`)]);
    },
  };

  async function writeAndSync() {
    const names = namesOf(({ type }) => type !== "snapshot").filter((name) => !wanted.get(name).sum || dice.below(2));
    const write = (name: string) =>
      `head -c 256K /dev/urandom | tee /run/data | md5sum; dd if=/run/data of=/dev/data/${name} seek=1 conv=fsync ${dataRange}`;
    const sums = (await sh(names.map(write).join("\n"))).split("\n");
    names.forEach((name, at) => Object.assign(wanted.get(name), { sum: sums[at] }));
  }

  async function holdToLaws() {
    // Everything converges, with no command by hand. A status from before the fault does not count.
    await eventually(
      async () => {
        const active = (await sh("dmsetup info -c --noheadings -o name")).replaceAll("--", "-").split(/\s+/);
        for (const name of namesOf(({ type }) => type !== "snapshot")) assert.ok(active.includes(`data-${name}`), name);
      },
      { ...patiently, pauseMs: 2000 },
    );
    for (const [name, each] of wanted) await objectsFor(each).phase(name, "Created");
    for (const [name, each] of deleted) await objectsFor(each).gone(name);
    await groups.phase(group, "Ready");

    const report = await sh("lvs --reportformat=json --units=m --nosuffix -o lv_name,lv_uuid,lv_size data");
    const found = JSON.parse(report).report[0].lv.filter(({ lv_name }) => lv_name !== "pool");
    assert.deepEqual(
      Object.fromEntries(found.map((row) => [row.lv_name, [row.lv_uuid, Number(row.lv_size)]])),
      Object.fromEntries([...wanted].map(([name, { uuid, mebibytes }]) => [name, [uuid, mebibytes]])),
      "a volume has leaked, was deleted unasked, or is not the one that was reported",
    );
    const mapped = (await sh("dmsetup info -c --noheadings -o name,suspended")).replaceAll("--", "-").split("\n");
    const isSound = (line: string) =>
      /^data-pool.*:Active$/.test(line) || wanted.has(/^data-(.*):Active$/.exec(line)?.[1]);
    assert.deepEqual(
      mapped.filter((line) => !isSound(line)),
      [],
      "a device has leaked, or is suspended",
    );
    await eventually(async () => {
      assert.equal((await plane.client.get(nodeAgents, { name: agent.node })).status.orphans?.[0], undefined);
    });

    const holding = namesOf(({ type, sum }) => type !== "snapshot" && sum);
    const read = (name: string) => `dd if=/dev/data/${name} skip=1 iflag=direct ${dataRange} | md5sum`;
    const sums = holding.length > 0 ? (await sh(holding.map(read).join("\n"))).split("\n") : [];
    assert.deepEqual(
      holding.map((name, at) => [name, sums[at]]),
      holding.map((name) => [name, wanted.get(name).sum]),
      "synced data was lost",
    );
    settled = new Set(wanted.keys());
    grown.clear();
  }

  return {
    steps,
    async prepare() {
      await Promise.all([add("thick"), add("thin"), add("thin")]);
      await holdToLaws();
      // So that the very first round has a snapshot to restore.
      await writeAndSync();
      await actions.snapshot();
      await holdToLaws();
    },
    /** Each of the actions, in any order, with the fault in the middle of one of LVM's writes. */
    async round(fault: keyof typeof faults) {
      await writeAndSync();
      await writeFile(writes, "");
      const left = new Set(Object.keys(actions));
      for (let name = dice.pick(left); name; name = dice.pick(left)) {
        left.delete(name);
        await actions[name]();
      }
      const [write, delayMs] = [1 + dice.below(4), dice.below(1200)];
      await eventually(async () => assert.ok((await readFile(writes)).length >= write), { ...patiently, pauseMs: 20 });
      await sleep(delayMs);
      steps.push(`${fault} ${delayMs} ms into write ${write}`);
      await faults[fault]();
      await agent.restart();
      await holdToLaws();
    },
    /** A snapshot's data can be read only through a volume that is made of it. */
    async restoreSnapshots() {
      const names = namesOf(({ type }) => type === "snapshot");
      assert.notEqual(names.length, 0);
      for (const name of names) await add("thin", name);
      await holdToLaws();
    },
  };
}
