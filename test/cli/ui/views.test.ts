import assert from "node:assert/strict";
import { ownLastBackup } from "../../../api/backup-names.ts";
import { csiDriverName, volumeAttributes } from "../../../api/csi-names.ts";
import { fleetOf } from "../../../cli/status/fleet.ts";
import { pageOf } from "../../../cli/ui/paging.ts";
import { mountingPods } from "../../../cli/ui/use.ts";
import { viewer } from "../../../cli/ui/views.ts";
import { freshnessOf } from "../../../diagnosis/protection.ts";
import { spaceOf } from "../../../diagnosis/space.ts";

describe("a table of the page", () => {
  const rows = Array.from({ length: 60 }, (_, at) => ({
    key: `node-${at + 1}`,
    level: at === 40 ? "error" : "ok",
    zone: at % 2 ? "even" : "odd",
    volumes: at === 5 ? null : at,
    pods: [`web-${at}`],
  }));
  const keysOf = (query) => pageOf({ rows, unknown: [] }, { size: 3, ...query }).rows.map(({ key }) => key);

  it("has the worst first, and numbers in names in their order", () => {
    assert.deepEqual(keysOf({}), ["node-41", "node-1", "node-2"]);
    assert.deepEqual(keysOf({ sort: "key", page: 4 }), ["node-10", "node-11", "node-12"]);
    assert.deepEqual(keysOf({ sort: "volumes" }), ["node-6", "node-1", "node-2"]);
  });

  it("searches for every word, filters, and turns a page past the end into the last", () => {
    assert.deepEqual(keysOf({ search: "WEB-5 odd", sort: "-key" }), ["node-59", "node-57", "node-55"]);
    assert.deepEqual(keysOf({ where: { zone: "even" }, page: 99 }), ["node-56", "node-58", "node-60"]);
    assert.deepEqual(keysOf({ search: ".*" }), []);
  });
});

// What the demo sandbox cannot have: thin pools, mirrors and encryption need device-mapper.
describe("the views of a fleet", () => {
  const said = (type: string, status: string, reason: string) => ({ type, status, reason, message: reason });
  const agents = Array.from({ length: 1000 }, (_, at) => ({
    name: `n${at}`,
    pool: "db",
    connected: at !== 700,
    conditions: [],
  }));
  const conditions = [said("Ready", "True", "Created"), said("nodeward.dev/Redundant", "False", "Degraded")];
  const volume = { name: "v", node: "n0", volumeGroup: "g", claim: "shop/data", actualSize: "30", conditions };
  const csi = { driver: csiDriverName, volumeHandle: "v", volumeAttributes: { [volumeAttributes.encrypted]: "true" } };
  const thinPools = [{ name: "thin", actualSize: "20", usedSize: "5", allocatedSize: "30" }];
  const objects = {
    persistentvolumeclaims: {
      "shop/data": {
        metadata: { namespace: "shop", name: "data" },
        spec: { volumeName: "pv" },
        status: { phase: "Bound", conditions: [said("nodeward.dev/Limited", "True", "Enforced")] },
      },
    },
    persistentvolumes: { pv: { spec: { csi } } },
    lvmlogicalvolumes: { v: { spec: { thin: { poolName: "thin" } } } },
    lvmvolumegroups: { g: { metadata: { name: "g" }, spec: { local: { nodeName: "n0" } }, status: { thinPools } } },
  };
  const sources = {
    nowMs: 0,
    fleetVersion: "1",
    fleet: fleetOf((kind) => ({ Agent: agents, Volume: [volume] })[kind] ?? [], {}),
    objects: ({ plural }) => ({ value: new Map(Object.entries(objects[plural] ?? {})) }),
    readAhead() {},
  };
  const view = (...asked) => viewer(sources, {})(JSON.stringify(asked));

  it("give a claim its protections, and the state of its volume", () => {
    const [{ level, state, protections }] = view("table", { table: "claims" }).rows;
    assert.deepEqual(
      [level, state, protections],
      ["error", "Degraded", ["Encrypted", "Mirror: Degraded", "I/O limits"]],
    );
  });

  it("put a thin volume in its pool, under its claim's name", () => {
    const [{ volumes, pools }] = view("node", "n0").value.groups.value;
    const [{ name, sizeBytes, level }] = pools[0].volumes;
    assert.deepEqual([volumes, pools[0].promisedBytes, name, sizeBytes, level], [[], 30, "shop/data", 30, "error"]);
  });

  it("call no node healthy while a kind that can be amiss on it is unknown", () => {
    const stateWith = (isSwitchedOff: boolean) => {
      const fleet = { ...sources.fleet, gaps: { Snapshot: { message: "no", isSwitchedOff } } };
      return viewer({ ...sources, fleet }, {})('["node","n1"]').value.row.state;
    };
    assert.deepEqual([stateWith(false), stateWith(true)], ["Partly unknown", "Healthy"]);
  });

  it("have a session that changes with time alone, by which a page knows that it is not cut off", () => {
    const at = (nowMs: number) => viewer({ ...sources, nowMs }, {})('["session",null]');
    assert.deepEqual(at(0), at(1000));
    assert.notDeepEqual(at(0), at(10_000));
  });

  it("count all nodes of a large map, and draw the worst", () => {
    const [{ counts, nodes }] = view("overview", null).nodes.value.cells;
    assert.deepEqual([counts, nodes.length, nodes[1].key], [{ error: 2, ok: 998 }, 240, "n700"]);
  });
});

describe("the fleet's space", () => {
  it("is used, promised or free, and tells what thin pools are promised beyond their size", () => {
    const thinPools = [
      { actualSize: 40, usedSize: 10, allocatedSize: 25 },
      { actualSize: 20, usedSize: 5, allocatedSize: 30 },
    ];
    const space = spaceOf("all", [{ status: { vgSize: 100, vgFree: 30, thinPools } }, {}]);
    assert.deepEqual(space, {
      name: "all",
      sizeBytes: 100,
      usedBytes: 25,
      promisedBytes: 30,
      freeBytes: 45,
      overBytes: 10,
    });
  });
});

describe("a claim's backup", () => {
  const cutAt = "2026-01-01T00:00:00Z";
  const after = (hours: number) => Date.parse(cutAt) + hours * 3_600_000;

  it("is fresh until its strictest policy calls it overdue, or else for a day", () => {
    const at = (hours: number, ...deadlines: number[]) => freshnessOf(cutAt, () => deadlines.map(after), after(hours));
    assert.deepEqual([at(23), at(25), at(100, 190), at(3, 190, 2)], ["fresh", "old", "fresh", "old"]);
    assert.equal(
      freshnessOf("", () => [], 0),
      "none",
    );
  });

  it("does not count if it is damaged, or of an earlier claim of that name", () => {
    const backup = (uid: string, status: string) => ({
      metadata: { name: uid + status },
      status: { phase: "Succeeded", claim: { uid }, conditions: [{ type: "Ready", status }] },
    });
    const [claim, bad] = [{ metadata: { uid: "now" } }, [backup("earlier", "True"), backup("now", "False")]];
    assert.equal(ownLastBackup(claim, bad), undefined);
    assert.equal(ownLastBackup(claim, [...bad, backup("now", "True")]).metadata.name, "nowTrue");
  });
});

describe("a claim's pods", () => {
  it("include those whose ephemeral volume it is, and none that has ended", () => {
    const volumes = [{ name: "a", persistentVolumeClaim: { claimName: "data" } }, { name: "tmp", ephemeral: {} }, {}];
    const claimsWhile = (phase: string) =>
      mountingPods.trim({ metadata: { namespace: "shop", name: "db" }, spec: { volumes }, status: { phase } }).claims;
    assert.deepEqual([claimsWhile("Running"), claimsWhile("Failed")], [["shop/data", "shop/db-tmp"], []]);
  });

  it("are news only when they come, start or go", () => {
    const [pending, running] = [false, true].map((isRunning) => ({ claims: ["shop/data"], isRunning }));
    const changes = [[pending], [running, pending], [undefined, running], [running, { ...running }], [{ claims: [] }]];
    assert.deepEqual(
      changes.map(([after, before]) => mountingPods.isNews(after, before)),
      [true, true, true, false, false],
    );
  });
});
