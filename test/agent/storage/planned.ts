import { planNode } from "../../../agent/storage/plan/plan.ts";

// Made-up scans of a node, and what the planners make of them.

export const mi = (count: number) => BigInt(count) * 2n ** 20n;
const unremarkable = {
  tags: [],
  pool: "",
  origin: "",
  active: true,
  health: "",
  dataPercent: 0,
  metadataPercent: 0,
  extents: [],
};

export function lv(name, type, mebibytes, more = {}) {
  return { ...unremarkable, uuid: `uuid-${name}`, name, type, sizeBytes: mi(mebibytes), ...more };
}

export function ours(name, mebibytes, more = {}) {
  return lv(name, "thin", mebibytes, {
    pool: "pool",
    tags: [`nodeward.dev/volume=${name}`, `nodeward.dev/uid=uid-${name}`],
    ...more,
  });
}

export function pool(mebibytes, more = {}) {
  const parts = [lv("[pool_tmeta]", "part", 12), lv("[lvol0_pmspare]", "part", 12)];
  return [lv("pool", "pool", mebibytes, { metadataBytes: mi(12), ...more }), ...parts];
}

export function vg(name, volumes, more = {}) {
  const tags = [
    "storage.deckhouse.io/enabled=true",
    `storage.deckhouse.io/lvmVolumeGroupName=${name}`,
    "nodeward.dev/node=here",
  ];
  const usedBytes = volumes.reduce((sum, { type, sizeBytes }) => sum + (type === "thin" ? 0n : sizeBytes), 0n);
  const sizes = { sizeBytes: mi(10240), freeBytes: mi(10240) - usedBytes, extentBytes: mi(4), metadataPercent: 1 };
  return { uuid: `uuid-${name}`, name, tags, disks: [], volumes, ...sizes, ...more };
}

function item(kind, name, more) {
  return { kind, name, uid: `uid-${name}`, intent: "Create", annotations: {}, ...more };
}

export function lvg(name, pools = [], more = {}) {
  const thinPools = pools.map((each) => ({ name: "pool", allocationLimit: "100%", ...each }));
  return item("LVMVolumeGroup", name, {
    spec: {
      vgName: name,
      uuid: "",
      selectedDevices: [],
      namedDevices: [],
      contestedDevices: [],
      pvUuids: [],
      fileDevices: [],
      thinPools,
    },
    ...more,
  });
}

export function llv(name, size, spec = {}, more = {}) {
  return item("LVMLogicalVolume", name, {
    spec: { group: "a", lvName: name, size, thinPool: "pool", cleanup: "", ...spec },
    ...more,
  });
}

export function plan(inLvm, groups, volumes = [], { complete = true, jobs = new Map(), lent = [], ...seen } = {}) {
  const scan = {
    nodeName: "here",
    groups: inLvm,
    looseDisks: [],
    canActivate: true,
    devices: [],
    files: [],
    unmapped: new Set(),
    tenantVolumes: new Map(),
    ...seen,
  };
  const planned = planNode({
    scan,
    desired: { groups, volumes, complete },
    seen: new Map(),
    jobs,
    lent: new Set(lent),
  });
  return { ...planned, group: planned.layout.find((decision) => decision.item) };
}

export const commandsOf = ({ operation }) =>
  (operation?.actions ?? []).map(({ type, command }) =>
    command ? [command.name, ...command.options].join(" ") : type,
  );
export const reasonOf = ({ report }) => report.conditions[0].reason;
