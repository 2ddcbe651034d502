import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { describeDevices } from "../../../agent/storage/devices/devices.ts";
import { otherPathsOf, parseLsblk } from "../../../agent/storage/devices/lsblk.ts";
import { stableLocation } from "../../../agent/storage/devices/probe.ts";
import { filterSettings, parseHostFilters } from "../../../agent/storage/lvm/device-filter.ts";

const open = { only: undefined, extra: [], excluded: [], files: [] };

function row(name: string, more = {}) {
  return { name: `/dev/${name}`, kname: `/dev/${name}`, type: "disk", size: 2 ** 34, ...more };
}

function see(rows, { access = {}, locations = {}, allowHotPlug = false, written = [] } = {}) {
  const all = parseLsblk(JSON.stringify({ blockdevices: rows }));
  for (const [name, location] of Object.entries(locations)) all.get(`/dev/${name}`).location = location;
  for (const device of all.values()) {
    if (!device.mountPoint) device.ends = { state: written.includes(device.path) ? "written" : "erased", digest: "" };
  }
  const state = { groups: [], looseDisks: [] };
  return describeDevices({
    nodeName: "n1",
    machineId: "m",
    allowHotPlug,
    access: { ...open, ...access },
    all,
    state,
  });
}

const reasons = (...given) =>
  see(...given).map(({ status, consumable }) => `${status.path.slice(5)} ${consumable.reason}`);
const names = (...given) => see(...given).map(({ name }) => name);

describe("block device discovery", () => {
  it("names a disk by what is printed on it, not by its path", () => {
    const label = { wwn: "0x5", model: "M 1", serial: "S1" };
    const expected = [`dev-${createHash("sha1").update("n10x5M 1S1").digest("hex")}`];
    assert.deepEqual([names([row("sdb", label)]), names([row("sdc", label)])], [expected, expected]);
  });

  it("names a disk with no serial by where it is plugged in", () => {
    const [first, second] = ["05", "06"].map((slot) => `/sys/devices/pci0000:00/0000:00:${slot}.0`);
    const boot = (a, b) =>
      names([row(a), row(b)], {
        locations: {
          [a]: stableLocation(`${first}/virtio${a === "vda" ? 1 : 2}/block/${a}`),
          [b]: stableLocation(`${second}/virtio${a === "vda" ? 2 : 1}/block/${b}`),
        },
      });
    assert.deepEqual(boot("vda", "vdb"), boot("vdb", "vda"));
    assert.equal(new Set(boot("vda", "vdb")).size, 2);
    const scsi = (host, lun, name) =>
      stableLocation(`${first}/host${host}/target${host}:0:1/${host}:0:1:${lun}/block/${name}`);
    assert.equal(scsi(2, 0, "sda"), scsi(7, 0, "sdq"));
    assert.notEqual(scsi(2, 0, "sda"), scsi(2, 1, "sda"));
    const nvme = (controller, namespace) =>
      stableLocation(`${first}/nvme/nvme${controller}/nvme${controller}n${namespace}`);
    assert.equal(nvme(0, 1), nvme(3, 1));
    assert.notEqual(nvme(0, 1), nvme(0, 2));
  });

  it("tells apart partitions, NVMe namespaces, and disks that share a serial", () => {
    const rows = [
      row("nvme0n1", { serial: "N", wwn: "eui.1", pttype: "gpt" }),
      row("nvme0n1p1", { type: "part", pkname: "/dev/nvme0n1", partuuid: "p-1", pttype: "gpt" }),
      row("nvme0n1p2", { type: "part", pkname: "/dev/nvme0n1", pttype: "gpt" }),
      row("nvme0n2", { serial: "N", wwn: "eui.2" }),
      row("sda", { serial: "0000" }),
      row("sdb", { serial: "0000" }),
    ];
    assert.equal(new Set(names(rows)).size, 6);
    assert.deepEqual(
      reasons(rows).filter((line) => !line.endsWith("Available")),
      ["nvme0n1 HasPartitions"],
    );
    assert.equal(see(rows)[1].status.serial, "N");
  });

  it("shows a multipath disk once, whichever paths are up, and refuses paths that nothing joins", () => {
    const path = (name) => row(name, { serial: "LUN", wwn: "0x6" });
    const map = (parent) => row("mapper/mpatha", { kname: "/dev/dm-3", type: "mpath", pkname: `/dev/${parent}` });
    const both = [path("sda"), map("sda"), path("sdb"), map("sdb")];
    assert.deepEqual(reasons(both), ["mapper/mpatha Available"]);
    assert.deepEqual(names(both), names([path("sdx"), map("sdx")]));
    assert.deepEqual(reasons([path("sda"), path("sdb")]), ["sda SeveralPaths", "sdb SeveralPaths"]);
  });

  it("names an md array by its UUID, so that it outlives its members", () => {
    const array = (member, name) => [
      row(member, { serial: member, fstype: "linux_raid_member", uuid: "array-1" }),
      row(name, { type: "raid1", pkname: `/dev/${member}` }),
    ];
    assert.deepEqual(reasons(array("sda", "md0")), ["sda HasFilesystem", "md0 Available"]);
    assert.equal(names(array("sda", "md0"))[1], names(array("sdb", "md127"))[1]);
  });

  it("says why a disk is not consumable", () => {
    const rows = [
      row("sda", { fstype: "ext4", mountpoint: "/" }),
      row("sdb", { fstype: "xfs" }),
      row("sdc", { ro: "1" }),
      row("sdd", { hotplug: true }),
    ];
    assert.deepEqual(reasons(rows), ["sda Mounted", "sdb HasFilesystem", "sdc ReadOnly", "sdd HotPlugged"]);
    assert.equal(reasons(rows, { allowHotPlug: true })[3], "sdd Available");
  });

  it("judges a partition with its disk, and offers none of one path of a multipath disk", () => {
    const under = (disk, ...more) =>
      reasons([row("sda", disk), row("sda1", { type: "part", pkname: "/dev/sda" }), ...more]).at(1);
    assert.deepEqual(
      [{ pttype: "gpt" }, {}, { pttype: "atari" }, { pttype: "dos", fstype: "ceph_bluestore" }].map((disk) =>
        under(disk),
      ),
      ["sda1 Available", "sda1 StrayPartition", "sda1 StrayPartition", "sda1 StrayPartition"],
    );
    assert.equal(under({ pttype: "gpt" }, row("dm-3", { type: "mpath", pkname: "/dev/sda" })), undefined);
  });

  it("knows a partition by its disk's other paths, and lets none be wiped that has one", () => {
    const path = (name) => [
      row(name, { pttype: "gpt", wwn: "0x6" }),
      ...[1, 2].map((at) => row(`${name}${at}`, { type: "part", pkname: `/dev/${name}`, fstype: "xfs" })),
    ];
    const rows = [...path("sda"), ...path("sdb")];
    const all = parseLsblk(JSON.stringify({ blockdevices: rows }));
    assert.deepEqual(otherPathsOf(all.get("/dev/sda1"), all), [all.get("/dev/sdb1")]);
    const wipeable = (given) => see(given).filter(({ status }) => status.contents !== "").length;
    assert.deepEqual([wipeable(path("sda")), wipeable(rows), wipeable(rows.slice(0, 4))], [3, 0, 0]);
  });

  it("lets a disk be wiped only while nothing uses it or a partition of it", () => {
    const disk = row("sda", { pttype: "gpt", wwn: "0x6" });
    const part = (more = {}) => row("sda1", { type: "part", pkname: "/dev/sda", fstype: "xfs", ...more });
    const contents = (...given) => see(...given)[0].status.contents;
    assert.notEqual(contents([disk, part()]), "");
    assert.notEqual(contents([disk, part()]), contents([disk, part({ uuid: "another" })]));
    assert.deepEqual(
      [
        contents([disk, part({ mountpoint: "/data" })]),
        contents([disk, part(), row("dm-0", { type: "crypt", pkname: "/dev/sda1" })]),
        contents([disk, part()], { access: { excluded: ["/dev/sda1"] } }),
        contents([disk, part(), row("sdb", { wwn: "0x6" })]),
      ],
      ["", "", "", ""],
    );
    assert.deepEqual(reasons([row("sda")], { written: ["/dev/sda"] }), ["sda NotBlank"]);
  });

  it("tells LVM no rule of the node's that could let a rejected device in by a link", () => {
    const links = new Map([
      ["/dev/sda", ["/dev/disk/by-id/a"]],
      ["/dev/sdb", ["/dev/disk/by-id/b"]],
      ["/dev/sdc", []],
      ["/dev/loop0", ["/dev/disk/by-id/lvm-pv-uuid-tenant"]],
    ]);
    const seen = (config) => {
      const setting = filterSettings(parseHostFilters(config), { ...open, excluded: ["/dev/sdb"], links })[1];
      const rules = JSON.parse(setting.replace("devices/filter=", ""));
      const verdict = (name) => rules.find((rule) => new RegExp(rule.slice(2, -1)).test(name))?.[0];
      const passes = (verdicts) => verdicts.includes("a") || !verdicts.includes("r");
      return [...links].filter(([path, others]) => passes([path, ...others].map(verdict))).map(([path]) => path);
    };
    assert.deepEqual(seen('filter=["a|^/dev/disk/by-id/|","r|.*|"]'), ["/dev/sda"]);
    assert.deepEqual(seen('global_filter=["a|^/dev/disk/by-id/|","r|.*|"]'), ["/dev/sda", "/dev/sdc"]);
    assert.deepEqual(seen('global_filter=["a|^/dev/loop0$|","r|.*|"]'), ["/dev/sda", "/dev/sdc", "/dev/loop0"]);
  });

  it("hides tenants' devices and odd ones, and lets flags widen and narrow the rest", () => {
    const rows = [
      row("sda"),
      row("sdb", { size: 1e8 }),
      row("sr0", { type: "rom" }),
      row("loop0", { type: "loop" }),
      row("rbd0"),
      row("rbd0p1", { type: "part", pkname: "/dev/rbd0" }),
      row("dm-0", { type: "lvm", pkname: "/dev/gone" }),
      row("dm-1", { type: "part", pkname: "/dev/dm-0" }),
      { name: null, kname: null },
    ];
    const paths = (access) => see(rows, { access }).map(({ status }) => status.path);
    assert.deepEqual(paths({}), ["/dev/sda"]);
    assert.deepEqual(paths({ extra: ["/dev/sdb", "/dev/loop0", "/dev/dm-1"] }), ["/dev/sda", "/dev/sdb", "/dev/loop0"]);
    assert.deepEqual(paths({ only: ["/dev/loop0"] }), ["/dev/loop0"]);
    assert.deepEqual(paths({ excluded: ["/dev/sda"] }), []);
  });

  it("adds to the node's own LVM filter, without its rule that accepts all", () => {
    const host = parseHostFilters('filter=["r|^/dev/sdz$|","a|.*|"]\nglobal_filter=["a/.*/"]\n');
    assert.deepEqual(filterSettings(host, { ...open, excluded: ["/dev/sdb"] }), [
      "devices/scan_lvs=0",
      'devices/filter=["r|^/dev/sdb$|","r|^/dev/loop|","r|^/dev/rbd|","r|^/dev/nbd|","r|^/dev/drbd|","r|^/dev/mapper/nodeward_luks_|","r|^/dev/sdz$|"]',
    ]);
    assert.equal(filterSettings(host, { ...open, only: [] })[1], 'devices/filter=["r|.*|"]');
  });
});
