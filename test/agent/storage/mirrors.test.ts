import assert from "node:assert/strict";
import fc from "fast-check";
import { parseReport } from "../../../agent/storage/lvm/report.ts";
import { growthRoom, growthStep, pairForNew } from "../../../agent/storage/plan/mirror-space.ts";
import { planNode } from "../../../agent/storage/plan/plan.ts";
import { obstacleTo } from "../../../agent/storage/volume-access.ts";
import { findCondition } from "../../../api/conditions.ts";
import { groupOutcome } from "../../../hub/storage/group-status.ts";
import { volumeOutcome } from "../../../hub/storage/volume-status.ts";
import { llv, lv, lvg, mi, ours, vg } from "./planned.ts";

const day = 86_400;
const raid = { "nodeward.dev/raid": "raid1" };

const blank = { lv_tags: "", pool_lv: "", origin: "", lv_health_status: "", data_percent: "", metadata_percent: "" };
const bytesOf = (...extents: number[]) => String(mi(4 * extents.reduce((sum, each) => sum + each, 0)));

/** The rows of a mirror of two extents. `kernel` is what dm-raid says of its legs, or nothing if it is not active. */
function rowsOf(given, missing: string[]) {
  const usual = { on: ["a", "b"], kernel: "AA", action: "idle", percent: 100, mismatches: 0, tags: [] };
  const { name, isPool, on, kernel, action, percent, mismatches, tags } = { ...usual, ...given };
  const lv_tags = (volume: string) =>
    [`nodeward.dev/volume=${volume}`, `nodeward.dev/uid=uid-${volume}`, ...tags].join();
  function row(lv_name: string, letter: string, disks: string[], more: object) {
    const lv_attr = `${letter}wi-${kernel ? "a" : "-"}---${disks.some((disk) => missing.includes(disk)) ? "p" : "-"}-`;
    const figures = { lv_size: bytesOf(2), lv_metadata_size: bytesOf(2), lv_dm_path: "", lv_time: "0" };
    return { ...blank, ...figures, lv_uuid: lv_name, lv_name, lv_attr, segtype: "linear", ...more };
  }
  const own = { lv_tags: isPool ? "" : lv_tags(name) };
  const status = {
    raid_sync_action: kernel && action,
    sync_percent: `${percent}`,
    raid_mismatch_count: `${mismatches}`,
  };
  const raidRows = (raidName: string) => [
    row(isPool ? `[${raidName}]` : raidName, "r", on, { ...own, ...status, segtype: "raid1" }),
    ...on.flatMap((disk: string, at: number) => {
      const part = { ...own, disk, lv_health_status: kernel[at] === "D" ? "refresh needed" : "" };
      return [
        row(`[${raidName}_rmeta_${at}]`, "e", [disk], { ...part, count: 1 }),
        row(`[${raidName}_rimage_${at}]`, kernel[at] === "A" ? "i" : "I", [disk], {
          ...part,
          count: 2,
          ...(at === 1 && given.secondImage),
        }),
      ];
    }),
    ...(given.layers ?? []).map((layer: string) => row(layer, "-", on, { disk: on[1], count: 2 })),
  ];
  if (!isPool) return raidRows(name);
  const thin = row("thin", "V", on, { pool_lv: name, lv_tags: lv_tags("thin") });
  return [row(name, "t", on, {}), thin, ...raidRows(`${name}_tdata`), ...raidRows(`${name}_tmeta`)];
}

/** A group as LVM reports it. `disks` has the extents of each, and those with the same first letter lie on one drive. */
function reported(disks: Record<string, number>, mirrors = [], { missing = [], tags = [] } = {}) {
  const lv = mirrors.flatMap((mirror) => rowsOf(mirror, missing));
  const seg = lv.map(({ lv_uuid, segtype }) => ({ lv_uuid, segtype, thin_id: "", chunk_size: "0" }));
  const used: Record<string, number> = {};
  const pvseg = lv.flatMap(({ lv_uuid, disk, count }) => {
    if (!disk) return [];
    const start = used[disk] ?? 0;
    used[disk] = start + count;
    return { pv_uuid: disk, lv_uuid, pvseg_start: `${start}`, pvseg_size: `${count}`, seg_start_pe: "0" };
  });
  const usualDisk = { pv_missing: "", pv_in_use: "used", pe_start: "0", pv_mda_count: "1" };
  const pv = Object.entries(disks).map(([name, extents]) => {
    const pv_name = missing.includes(name) ? "[unknown]" : `/dev/${name}`;
    return { ...usualDisk, pv_uuid: name, pv_name, pv_size: bytesOf(extents), dev_size: bytesOf(extents) };
  });
  const names = { vg_uuid: "V", vg_name: "a", vg_systemid: "", vg_tags: [...vg("a", []).tags, ...tags].join() };
  const vg_free = bytesOf(...Object.values(disks), ...Object.values(used).map((count) => -count));
  const sizes = { vg_size: bytesOf(...Object.values(disks)), vg_free, vg_extent_size: bytesOf(1) };
  const row = { ...names, ...sizes, lv_count: "0", pv_count: "0", vg_mda_size: "2", vg_mda_free: "1" };
  const [group] = parseReport(JSON.stringify({ report: [{ vg: [row], pv, lv, seg, pvseg }] })).groups;
  for (const disk of group.disks) disk.drives = disk.missing ? undefined : [disk.uuid[0]];
  return group;
}

function plan(group, volumes = [], given = {}) {
  const usual = { annotations: {}, pools: [], hub: true, now: day, devices: [], uuid: "V" };
  const { annotations, pools, hub, now, devices, uuid } = { ...usual, ...given };
  const item = lvg("a", pools, { annotations });
  Object.assign(item.spec, { uuid, selectedDevices: devices.map(({ name }) => name) });
  const kernel = { canActivate: true, bootId: "boot", unmapped: new Set(), tenantVolumes: new Map() };
  const planned = planNode({
    scan: { nodeName: "here", groups: [group], looseDisks: [], devices, files: [], ...kernel },
    desired: { groups: hub ? [item] : [], volumes, complete: hub },
    seen: new Map(),
    jobs: new Map(),
    lent: new Set(),
    nowMs: now * 1000,
  });
  const commands = [...planned.layout, ...planned.volumes].flatMap(({ operation }) =>
    (operation?.actions ?? []).flatMap(({ command }) =>
      command ? [[command.name, ...command.options, ...command.operands].join(" ")] : [],
    ),
  );
  const stated = (decision, type) => {
    const { reason, message } = findCondition(decision.report.conditions, type) ?? {};
    return `${reason}: ${message}`;
  };
  const own = planned.layout.find((decision) => decision.item);
  return {
    commands: commands.join("\n"),
    status: own?.report.status,
    reports: { group: own?.report, volume: planned.volumes[0]?.report },
    group: (type = "nodeward.dev/Redundant") => stated(own, type),
    volume: (type = "nodeward.dev/Redundant") => stated(planned.volumes[0], type),
  };
}

const thick = (size = "8Mi", annotations = {}, spec = {}) =>
  llv("m", size, { thinPool: "", ...spec }, { annotations: { ...raid, ...annotations } });
const two = { a: 100, b: 100 };
const stale = (disks: string) => ({ annotations: { "nodeward.dev/stale-disks": disks } });

describe("a new mirror", () => {
  it("goes on two drives, and has the room that the second has", () => {
    const group = reported({ a1: 100, a2: 90, b: 11 });
    const { commands, status } = plan(group, [thick("40Mi")]);
    assert.match(commands, /^lvcreate .*--type=raid1 .* a \/dev\/a1:0-10 \/dev\/b:0-10$/m);
    assert.equal(status.mirrorRoomBytes, String(mi(40)));
    assert.match(plan(group, [thick("44Mi")]).volume("Ready"), /^NotEnoughSpace: .* on two disks/);
  });

  it("begins on one free run of each disk, since LVM would swap the legs from one run to the next", () => {
    const group = reported({ a: 10, b: 10 });
    group.volumes.push(lv("between", "thick", 4, { extents: [{ diskUuid: "a", first: 4n, count: 1n }] }));
    const [made, grown] = plan(group, [thick("32Mi")]).commands.split("\n");
    assert.match(made, new RegExp(`--size=${mi(16)}b .* /dev/a:5-9 /dev/b:0-4$`));
    assert.equal(grown, `lvextend --size=${mi(32)}b a/m /dev/a /dev/b`);
  });

  it("that is a clone is one if it asks to be, whatever its source is", () => {
    const source = { kind: "LVMLogicalVolume", name: "m" };
    const made = (annotations) => {
      const clone = llv("clone", "8Mi", { thinPool: "", source }, { annotations });
      return /^lvcreate .*--name=clone .*/m.exec(plan(reported(two, [{ name: "m" }]), [thick(), clone]).commands)[0];
    };
    assert.match(made(raid), /incomplete=copy:0 .*--type=raid1 .* \/dev\/a:3-5 \/dev\/b:3-5$/);
    assert.doesNotMatch(made({}), /raid1/);
  });

  it("is refused by name where it cannot be one", () => {
    const refusal = (volume, group = reported(two)) => plan(group, [volume]).volume("Ready");
    assert.match(refusal(thick(), reported({ a1: 100, a2: 100 })), /needs two disks/);
    assert.match(refusal(thick("8Mi", { "nodeward.dev/raid": "raid5" })), /^ValidationFailed: .*"raid5" is not raid1/);
    assert.match(refusal(thick("8Mi", {}, { contiguous: true })), /^ValidationFailed: .*contiguous/);
    assert.match(refusal(thick(), reported(two, [], { missing: ["b"] })), /^GroupNotReady: disk b is missing/);
    const plain = reported(two, [{ name: "pool", isPool: true }]);
    delete plain.volumes[0].raids;
    assert.match(
      refusal(thick("4Mi", {}, { thinPool: "pool" }), plain),
      /^ValidationFailed: .*thin pool pool is no mirror/,
    );
    const asked = { annotations: { "nodeward.dev/raid1-thin-pools": "pool" }, pools: [{ size: "8Mi" }] };
    assert.match(plan(plain, [], asked).group("VGConfigurationApplied"), /^ValidationFailed: .*made as no mirror/);
  });

  it("that is a pool takes a percentage for both legs, and a size for each", () => {
    const annotations = { "nodeward.dev/raid1-thin-pools": "pool" };
    const sized = (size, mirrors) => plan(reported(two, mirrors), [], { annotations, pools: [{ size }] });
    assert.match(sized("384Mi", []).commands, /lvcreate .*raid1.*\nlvcreate .*raid1.*\nlvconvert .*--type=thin-pool/);
    assert.match(sized("388Mi", []).group("VGConfigurationApplied"), /388Mi and its metadata do not fit twice/);
    const made = [{ name: "pool", isPool: true }];
    assert.equal(sized("50%", made).commands, `lvextend --size=${mi(200)}b a/pool /dev/a:6-53 /dev/b:6-53`);
    assert.equal(sized("100%", made).commands, `lvextend --size=${mi(384)}b a/pool /dev/a:6-99 /dev/b:6-99`);
  });
});

describe("a mirror's growth", () => {
  it("is zeroed for both legs first, if it is raw", () => {
    const { commands } = plan(reported(two, [{ name: "m" }]), [thick("16Mi", { "nodeward.dev/zero": "true" })]);
    assert.match(commands, new RegExp(`^lvcreate .*growth-of=m .*--size=${mi(16)}b .* /dev/a:3-4 /dev/b:3-4$`));
  });

  it("takes the zeroed extents in the order of its legs, whatever order they were held in", () => {
    const group = reported({ ...two, c: 100 }, [{ name: "m" }]);
    const extents = ["b", "c"].map((diskUuid) => ({ diskUuid, first: 3n, count: 2n }));
    group.volumes.push(lv("growth_m", "thick", 16, { tags: ["nodeward.dev/growth-of=m"], extents }));
    assert.match(plan(group, [thick("16Mi")]).commands, /^lvextend .* a\/m \/dev\/c:3-4 \/dev\/b:3-4$/m);
  });

  it("never brings a drive under both legs, and has the room that was told", () => {
    const disks = fc.dictionary(fc.constantFrom("a1", "a2", "b1", "b2", "c", "d"), fc.integer({ min: 2, max: 9 }));
    fc.assert(
      fc.property(disks, (sizes) => {
        let group = reported(sizes);
        const legs = pairForNew(group)?.disks.map(({ uuid }) => ({ diskUuids: [uuid] }));
        if (!legs) return assert.ok(new Set(Object.keys(sizes).map((name) => name[0])).size < 2);
        let left = growthRoom(group, legs);
        for (let step = growthStep(group, legs, mi(400)); step; step = growthStep(group, legs, mi(400))) {
          for (const [at, run] of step.runs.entries()) {
            const [, uuid] = /dev\/(\w+):/.exec(run);
            legs[at].diskUuids.push(uuid);
            sizes[uuid] -= Number(step.bytes / mi(4));
          }
          [group, left] = [reported(sizes), left - step.bytes];
        }
        const [one, other] = legs.map(({ diskUuids }) => diskUuids.map((uuid) => uuid[0]));
        assert.deepEqual([one.filter((drive) => other.includes(drive)), left], [[], 0n]);
      }),
    );
  });
});

describe("a mirror that lacks a disk", () => {
  const without = (disk, kernel, disks = two, more = {}) =>
    reported(disks, [{ name: "m", kernel }], { missing: [disk], ...more });

  it("is Degraded and Ready, and its disk is recorded as stale", () => {
    const { volume, group, status, commands } = plan(without("b", "AD"), [thick()]);
    assert.match(volume("Ready"), /^Created/);
    assert.equal(volume(), "Degraded: volume m has one copy left, as disk b is missing");
    assert.deepEqual([group(), status.staleDisks, commands], [volume(), "b", ""]);
  });

  it("is started only once the hub's record names the missing disk", () => {
    const group = without("b", "");
    assert.equal(plan(group, [], { hub: false }).commands, "");
    assert.deepEqual([plan(group).commands, plan(group).status.staleDisks], ["", "b"]);
    assert.match(obstacleTo({ group, volume: group.volumes[0] }), /not found it safe/);
    assert.match(plan(group, [], stale("b")).commands, /^lvchange --activate=y .*--activationmode=partial a\/m$/);
  });

  it("is Lost, and neither started nor refreshed nor rebuilt, if only a stale leg is left", () => {
    for (const kernel of ["", "AD", "Aa"]) {
      const { volume, status, commands } = plan(without("a", kernel, { ...two, c: 100 }), [thick()], stale("b"));
      assert.match(volume("Ready"), /^Lost: disk a .* the leg that is left has missed writes/);
      assert.deepEqual([commands, status.staleDisks], ["", "b"]);
    }
  });

  it("takes a returned disk back, which stays on record until it has caught up", () => {
    const at = (kernel, more = {}) => plan(reported(two, [{ name: "m", kernel, ...more }]), [thick()], stale("b"));
    assert.deepEqual([at("AD").commands, at("AD").status.staleDisks], ["lvchange --refresh a/m", "b"]);
    const rebuilding = at("Aa", { action: "recover", percent: 43.7 });
    assert.equal(rebuilding.volume(), "Rebuilding: volume m is being rebuilt onto disk /dev/b: 40% done");
    assert.deepEqual([rebuilding.commands, rebuilding.status.staleDisks, at("AA").status.staleDisks], ["", "b", ""]);
  });

  it("keeps a disk on record while the kernel has yet to say which leg is behind", () => {
    assert.equal(plan(reported(two, [{ name: "m", kernel: "aa" }]), [thick()], stale("b")).status.staleDisks, "b");
  });

  it("clears the record whatever the state of a mirror that is not ours", () => {
    const group = reported(two, [{ name: "m" }, { name: "idle", kernel: "" }]);
    group.volumes.find(({ name }) => name === "idle").tags = [];
    assert.equal(plan(group, [thick()], stale("b")).status.staleDisks, "");
  });

  it("does not put a disk on record for a new leg, while that holds the only current leg of another mirror", () => {
    const mirrors = [
      { name: "m", on: ["a", "c"], kernel: "Aa" },
      { name: "n", on: ["c", "b"], kernel: "AD" },
    ];
    const recordOf = (some) => plan(reported({ ...two, c: 100 }, some, { missing: ["b"] })).status.staleDisks;
    assert.deepEqual([recordOf(mirrors), recordOf(mirrors.slice(0, 1))], ["b", "c"]);
  });

  it("takes a new disk, is rebuilt onto it and never onto its own drive, and then drops the old one", () => {
    const devices = [{ name: "c", status: { path: "/dev/c" }, consumable: { status: "True" }, sectorBytes: 512 }];
    assert.match(plan(without("b", "AD"), [], { devices }).commands, /^vgextend .* a \/dev\/c$/);
    assert.equal(plan(without("b", "AD", { ...two, a2: 100 })).commands, "");
    assert.match(
      plan(without("b", "AD", { ...two, a2: 100, c: 100 })).commands,
      /replacing=b a\nlvconvert --yes --repair a\/m \/dev\/c$/,
    );
    const rebuilt = (tags) => reported({ ...two, c: 100 }, [{ name: "m", on: ["a", "c"] }], { missing: ["b"], tags });
    assert.equal(plan(rebuilt(["nodeward.dev/replacing=b"])).commands, "vgreduce --removemissing a");
    assert.equal(plan(rebuilt([])).commands, "");
  });

  it("is rebuilt on a disk in use only when the missing one is given up, which is never forced under it", () => {
    const mirrors = [
      { name: "pool", isPool: true, kernel: "AD" },
      { name: "m", on: ["a", "c"] },
    ];
    const group = reported({ ...two, c: 100 }, mirrors, { missing: ["b"] });
    assert.equal(plan(group).commands, "");
    const givenUp = { annotations: { "nodeward.dev/drop-disks": "b" } };
    assert.deepEqual(plan(group, [], givenUp).commands.match(/^(lvconvert|vgreduce).*/gm), [
      "lvconvert --yes --repair a/pool_tdata /dev/c",
      "lvconvert --yes --repair a/pool_tmeta /dev/c",
    ]);
    const cramped = plan(reported(two, mirrors.slice(0, 1), { missing: ["b"] }), [], givenUp);
    assert.equal(cramped.commands, "");
    assert.match(cramped.group("VGConfigurationApplied"), /needs 12Mi on another disk/);
  });
});

describe("adoption, as after a disaster", () => {
  const adopting = (more = {}) =>
    llv("m", "8Mi", { thinPool: "" }, { annotations: { "nodeward.dev/adopt": "true", ...more } });
  const object = { metadata: { name: "a" }, spec: { local: { nodeName: "here" } } };
  /** What the hub writes on a group's new object, once the agent has first answered. */
  const firstRecordOf = (group) => ({
    annotations: groupOutcome(object, plan(group, [], { uuid: "" }).reports.group, true).annotations,
  });

  it("finds a mirror to be one, and gives it its annotation back", () => {
    const group = reported(two, [{ name: "m" }]);
    const { commands } = plan(group, [{ ...adopting(), uid: "later" }]);
    assert.match(commands, /^lvchange .*uid=later.* a\/m$/);
    const { volume, reports } = plan(group, [adopting()], firstRecordOf(group));
    assert.match(volume(), /^InSync/);
    assert.equal(volumeOutcome(object, reports.volume).annotations["nodeward.dev/raid"], "raid1");
  });

  it("starts no leg alone, since the lost record may have named it, but starts both once the other is back", () => {
    const group = reported(two, [{ name: "m", kernel: "" }], { missing: ["a"] });
    assert.equal(plan(group, [adopting()], { uuid: "" }).commands, "");
    const { volume, commands, status } = plan(group, [adopting()], firstRecordOf(group));
    assert.match(volume("Ready"), /^Lost: disk a/);
    assert.deepEqual([commands, status.staleDisks], ["", "b"]);
    const whole = reported(two, [{ name: "m", kernel: "" }]);
    assert.match(plan(whole, [adopting()], firstRecordOf(group)).commands, /^lvchange --activate=y .*a\/m$/);
  });

  it("trusts the leg that a mirror is running on", () => {
    const group = reported(two, [{ name: "m", kernel: "AD" }], { missing: ["b"] });
    const { volume, status } = plan(group, [adopting()], firstRecordOf(group));
    assert.deepEqual([volume("Ready").split(":")[0], status.staleDisks], ["Created", "b"]);
  });

  it("only reports a plain volume that asks for a mirror", () => {
    const group = reported(two);
    group.volumes.push(ours("m", 8, { type: "thick", pool: "" }));
    const { volume, commands } = plan(group, [adopting(raid)]);
    assert.deepEqual([commands, volume("Ready").split(":")[0]], ["", "Created"]);
    assert.match(volume(), /^NotMirrored/);
  });
});

describe("a leg with no extents of its own", () => {
  const planned = (segtype: string, layers = []) =>
    plan(reported({ ...two, c: 100 }, [{ name: "m", secondImage: { segtype, disk: undefined }, layers }]), [
      llv("m", "8Mi", { thinPool: "" }),
    ]);

  it("is made anew if a forced vgreduce has left it so", () => {
    assert.match(planned("error").volume(), /^Degraded/);
    assert.match(planned("error").commands, /^lvconvert --yes --repair a\/m /);
  });

  it("is left alone under a pvmove, and with an integrity layer", () => {
    assert.match(planned("linear").volume(), /^InSync/);
    const layered = planned("integrity", ["[m_rimage_1_iorig]"]);
    assert.deepEqual([planned("linear").commands, layered.commands], ["", ""]);
    assert.doesNotMatch(layered.volume(), /Degraded|InSync/);
  });
});

describe("scrubs", () => {
  const at = (now, mirrors, annotations = {}) => plan(reported(two, mirrors), [thick()], { now, annotations });
  const scrubbing = (boot) => [`nodeward.dev/scrubbing=${boot}:${mi(8)}`];

  it("come every 30 days or as annotated, one at a time, the longest overdue first", () => {
    const mirrors = [{ name: "m", tags: ["nodeward.dev/scrubbed=5:0"] }, { name: "n" }];
    const started = (...given) => at(...given).commands.match(/(?<=--syncaction=check ).*/g);
    assert.equal(started(29 * day, mirrors), null);
    assert.deepEqual(started(31 * day, mirrors), ["a/n"]);
    assert.deepEqual(started(2 * day, mirrors, { "nodeward.dev/scrub-every": "24h" }), ["a/n"]);
    assert.equal(started(31 * day, mirrors, { "nodeward.dev/scrub-every": "off" }), null);
    const after = { "nodeward.dev/scrub-after": "1970-01-03T00:00:00Z" };
    assert.deepEqual([started(day, mirrors, after), started(2 * day, mirrors, after)], [null, ["a/n"]]);
    assert.equal(started(31 * day, [{ name: "m", action: "check", tags: scrubbing("boot") }, { name: "n" }]), null);
    const misspelt = at(31 * day, mirrors, { "nodeward.dev/scrub-every": "weekly" });
    assert.match(misspelt.group("VGConfigurationApplied"), /^ValidationFailed: .*scrub-every/);
    assert.match(misspelt.commands, /--syncaction=check/);
  });

  it("keep what they found, which one that a reboot cut short does not clear", () => {
    const found = "nodeward.dev/scrubbed=5:128";
    assert.match(at(day, [{ name: "m", mismatches: 128, tags: scrubbing("boot") }]).commands, /scrubbed=86400:128 /);
    assert.match(at(day, [{ name: "m", tags: [found] }]).volume(), /^Mismatches: .* 128 sectors/);
    assert.match(at(day, [{ name: "m", tags: [found, ...scrubbing("earlier")] }]).commands, /scrubbed=86400:128:cut /);
    assert.match(at(day, [{ name: "m", tags: [found, ...scrubbing("boot")] }]).commands, /scrubbed=86400:0 /);
  });
});
