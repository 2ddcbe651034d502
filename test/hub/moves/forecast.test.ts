import assert from "node:assert/strict";
import fc from "fast-check";
import { csiDriverName, topologyKey } from "../../../api/csi-names.ts";
import { objectKey } from "../../../api/object.ts";
import { risksIn } from "../../../cli/volume/forecast.ts";
import { MovePlanner, planEvacuation } from "../../../diagnosis/forecast-move-target.ts";
import { claimsLyingOn, surveyFleet } from "../../../hub/move-survey.ts";
import { planSwitch, progressOf } from "../../../hub/moves/move-plan.ts";

const hostname = "kubernetes.io/hostname";
const isTrue = (type: string) => [{ type, status: "True" }];

/** Nodes a, b and c with one group each. Claims lie on a, and b has more room than c. */
function cluster(free = { a: 100, b: 50, c: 40 }) {
  const kinds = ["nodes", "agents", "groups", "volumes", "snapshots", "pvs", "claims", "classes", "moves"];
  const objects = Object.fromEntries(kinds.map((kind) => [kind, new Map()]));
  const add = (kind: string, object) =>
    objects[kind].set(objectKey(object.metadata), object).get(objectKey(object.metadata));
  const listed = { pods: [], statefulsets: [], deployments: [], cronjobs: [] };
  for (const [name, gibibytes] of Object.entries(free)) {
    const labels = { [topologyKey]: name, [hostname]: name, zone: name === "c" ? "two" : "one" };
    add("nodes", {
      metadata: { name, labels },
      spec: {},
      status: { allocatable: { cpu: "2", memory: "1Gi", pods: "3" } },
    });
    add("agents", { metadata: { name }, status: { conditions: isTrue("Connected") } });
    const status = { vgFree: `${gibibytes}Gi`, extentSize: "4Mi", conditions: isTrue("VGReady") };
    add("groups", { metadata: { name, labels: { on: name } }, spec: { local: { nodeName: name } }, status });
  }
  const client = {
    get: async (_, { name }) => objects.nodes.get(name),
    async list({ plural }, { namespace, fieldSelector }) {
      const isSelected = ({ metadata, spec }) =>
        namespace ? metadata.namespace === namespace : fieldSelector === `spec.nodeName=${spec.nodeName}`;
      return { items: listed[plural].filter(isSelected) };
    },
  };
  const fleet = () => surveyFleet(client, objects);
  return {
    ...objects,
    add,
    listed,
    claim(name: string, gibibytes = 1, group = "a") {
      const [size, named] = [`${gibibytes}Gi`, { namespace: "shop", name, uid: name }];
      add("volumes", { metadata: { name }, spec: { lvmVolumeGroupName: group, size }, status: { actualSize: size } });
      const csi = { driver: csiDriverName, volumeHandle: name };
      add("pvs", { metadata: { name }, spec: { csi, claimRef: named, storageClassName: "class" } });
      return add("claims", { metadata: named, spec: { volumeName: name }, status: { capacity: { storage: size } } });
    },
    pod(name: string, nodeName: string, { claims = [], namespace = "shop", labels = { app: "db" }, ...spec } = {}) {
      const volumes = claims.map((claimName) => ({ persistentVolumeClaim: { claimName } }));
      listed.pods.push({
        metadata: { name, namespace, labels },
        spec: { nodeName, containers: [{}], volumes, ...spec },
      });
    },
    plan: (claimName = "data", more = {}) => new MovePlanner(fleet()).plan({ namespace: "shop", claimName, ...more }),
    evacuate: () => planEvacuation(fleet(), claimsLyingOn(objects, "a")),
  };
}

const requests = (amounts) => ({ containers: [{ resources: { requests: amounts } }] });
const required = (kind: string, key: string, app = "db") => ({
  affinity: {
    [kind]: {
      requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey: key, labelSelector: { matchLabels: { app } } }],
    },
  },
});
const spread = { topologyKey: hostname, maxSkew: 1, whenUnsatisfiable: "DoNotSchedule", labelSelector: {} };
const port = { containers: [{ ports: [{ hostPort: 5432 }] }] };

describe("the forecast of a move", () => {
  it("sends a mirror only where two disks have room for it, and counts both legs against the claims after it", async () => {
    const c = cluster();
    c.claim("data", 15);
    c.volumes.get("data").metadata.annotations = { "nodeward.dev/raid": "raid1" };
    assert.match((await c.plan()).message, /LVMVolumeGroup b does not lie on two disks/);
    c.groups.get("b").metadata.annotations = { "nodeward.dev/mirror-room": "14Gi" };
    c.groups.get("c").metadata.annotations = { "nodeward.dev/mirror-room": "19Gi" };
    assert.equal((await c.plan()).toNode, "c");
    c.groups.delete("b");
    c.claim("plain", 12);
    assert.deepEqual(
      (await c.evacuate()).map(({ forecast }) => forecast.toNode ?? forecast.reason),
      ["c", "NoTarget"],
    );
  });

  /** By what keeps the pod off node b: its own spec, what is done to the cluster, and what the refusal says. */
  const obstacles = {
    "a node selector": [{ nodeSelector: { zone: "two" } }, () => {}, /does not suit/],
    "a taint": [{}, (c) => (c.nodes.get("b").spec.taints = [{ key: "gpu", effect: "NoSchedule" }]), /does not suit/],
    "a cordon": [{}, (c) => (c.nodes.get("b").spec.unschedulable = true), /is cordoned/],
    "a retirement": [{}, (c) => (c.agents.get("b").spec = { desiredState: "Delete" }), /being retired/],
    "an absent agent": [{}, (c) => c.agents.delete("b"), /no agent/],
    "an absent driver": [{}, (c) => delete c.nodes.get("b").metadata.labels[topologyKey], /CSI driver/],
    "the class": [
      {},
      (c) =>
        c.add("classes", {
          metadata: { name: "class" },
          provisioner: csiDriverName,
          parameters: { volumeGroupSelector: "on!=b" },
        }),
      /that the class/,
    ],
    "CPU requests": [
      requests({ cpu: "1100m" }),
      (c) => c.pod("x", "b", { namespace: "x", ...requests({ cpu: "1" }) }),
      /too little cpu/,
    ],
    "an init container": [
      { initContainers: requests({ memory: "0.75Gi" }).containers },
      (c) => c.pod("x", "b", requests({ memory: "300M" })),
      /too little memory/,
    ],
    "the limit on pods": [{}, (c) => ["x", "y", "z"].forEach((name) => c.pod(name, "b")), /no more pods/],
    "a host port": [port, (c) => c.pod("x", "b", port), /5432/],
    "its anti-affinity": [required("podAntiAffinity", hostname), (c) => c.pod("x", "b"), /away from pod shop\/x/],
    "another's anti-affinity": [
      {},
      (c) => c.pod("x", "b", required("podAntiAffinity", hostname)),
      /away from pod shop\/x/,
    ],
    "anti-affinity in a zone": [required("podAntiAffinity", "zone"), (c) => c.pod("x", "a"), /away from/],
    "its affinity": [
      required("podAffinity", hostname, "web"),
      (c) => c.pod("x", "c", { labels: { app: "web" } }),
      /affinity requires/,
    ],
    "a spread": [{ topologySpreadConstraints: [spread] }, (c) => c.pod("x", "b"), /spread over/],
    "a pod that a running move brings": [
      required("podAntiAffinity", hostname),
      (c) => {
        c.pod("x", "c", { claims: ["other"] });
        const volumes = [{ claimName: "other", sizeBytes: 1 }];
        c.add("moves", {
          metadata: { namespace: "shop", name: "m", uid: "m" },
          status: { phase: "Copying", fromNode: "a", toNode: "b", volumes },
        });
        c.listed.pods.at(-1).spec.nodeName = "a";
      },
      /away from pod shop\/x/,
    ],
  };
  for (const [name, [spec, change, refusal]] of Object.entries(obstacles)) {
    it(`passes over the emptiest node for ${name}`, async () => {
      const c = cluster();
      c.claim("data");
      assert.equal((await c.plan()).toNode, "b");
      c.pod("db", "a", { claims: ["data"], ...(spec as object) });
      change(c);
      assert.equal((await c.plan()).toNode, "c");
      assert.match((await c.plan("data", { toNode: "b" })).message, refusal);
    });
  }

  it("takes every claim that pods tie together, and needs room for them all", async () => {
    const c = cluster();
    for (const name of ["data", "wal", "logs", "apart"]) c.claim(name, 16);
    c.pod("db", "a", { claims: ["data", "wal", "unmade"] });
    c.pod("shipper", "a", { claims: ["wal", "logs"] });
    const { claims, pods } = await c.plan();
    assert.deepEqual(
      claims.map(({ claim }) => claim.metadata.name),
      ["data", "wal", "logs"],
    );
    assert.deepEqual(
      pods,
      ["db", "shipper"].map((name) => ({ name, returns: false })),
    );
    assert.match((await c.plan("data", { toNode: "c" })).message, /no room for the 16Gi of claim logs/);
  });

  it("goes by a workload's template while it has no pod", async () => {
    const c = cluster();
    for (const name of ["data-db-1", "wal-db-1", "data-db-2"]) c.claim(name);
    const template = { spec: { containers: [], nodeSelector: { zone: "two" } } };
    const volumeClaimTemplates = ["data", "wal"].map((name) => ({ metadata: { name } }));
    c.listed.statefulsets.push({
      kind: "StatefulSet",
      metadata: { namespace: "shop", name: "db" },
      spec: { template, volumeClaimTemplates },
    });
    const { toNode, claims, pods } = await c.plan("data-db-1");
    assert.deepEqual([toNode, claims.length, pods], ["c", 2, []]);
    template.spec.nodeName = "a";
    assert.match((await c.plan("data-db-1")).message, /node name.* of StatefulSet db/);
  });

  it("refuses what cannot move, by name", async () => {
    const c = cluster();
    c.claim("huge", 65 * 1024);
    c.claim("scratch").metadata.ownerReferences = [{ kind: "Pod", controller: true }];
    for (const name of ["data", "theirs"]) c.claim(name);
    const nodeSelectorTerms = [{ matchExpressions: [{ key: hostname, operator: "In", values: ["a"] }] }];
    Object.assign(c.pvs.get("theirs").spec, {
      csi: { driver: "other" },
      nodeAffinity: { required: { nodeSelectorTerms } },
    });
    c.pod("db", "a", { claims: ["data", "theirs"] });
    const said = { huge: /64Ti/, scratch: /ephemeral/, theirs: /not of the driver/, data: /cannot reach claim theirs/ };
    for (const [name, message] of Object.entries(said)) assert.match((await c.plan(name)).message, message);
  });

  it("keeps replicas apart when it empties a node", async () => {
    const c = cluster();
    for (const name of ["one", "two", "three"]) {
      c.claim(name);
      c.pod(name, "a", { claims: [name], ...required("podAntiAffinity", hostname) });
    }
    assert.deepEqual(
      (await c.evacuate()).map(({ forecast }) => forecast.toNode ?? forecast.reason),
      ["b", "c", "NoTarget"],
    );
  });

  it("never promises a group more than it has, and refuses no claim that still fits", () =>
    fc.assert(
      fc.asyncProperty(fc.array(fc.integer({ min: 1, max: 40 }), { maxLength: 8 }), async (sizes) => {
        const left = { b: 50, c: 40 };
        const c = cluster();
        sizes.forEach((size, at) => c.claim(`claim-${at}`, size));
        const departures = await c.evacuate();
        assert.equal(departures.length, sizes.length);
        for (const { request, forecast } of departures) {
          const size = sizes[request.claimName.split("-")[1]];
          assert.equal("reason" in forecast, size > Math.max(left.b, left.c));
          if (forecast.toNode) assert.ok((left[forecast.toNode] -= size) >= 0);
        }
      }),
    ));
});

describe("the forecast of a thin move", () => {
  /** Pools of 100Gi with so much data, in full groups. On a lie the claims, of 40Gi each, and others' volumes. */
  function pools(used: Record<string, number>, { claims = ["data"], others = 0 } = {}) {
    const c = cluster({ a: 0, b: 0, c: 0 });
    for (const [name, gibibytes] of Object.entries(used)) {
      const [allocatedSize, availableSpace] = [`${40 * claims.length + others}Gi`, name === "b" ? "200Gi" : "100Gi"];
      c.groups.get(name).status.thinPools = [
        { name: "pool", ready: true, actualSize: "100Gi", usedSize: `${gibibytes}Gi`, allocatedSize, availableSpace },
      ];
    }
    for (const name of claims) {
      c.claim(name, 40);
      c.volumes.get(name).spec.thin = { poolName: "pool" };
    }
    return c;
  }
  const risksOf = (forecast) => risksIn([{ forecast }]).join();

  it("prefers a pool that is sure to hold the data, and warns of one that may not", async () => {
    const c = pools({ a: 30, b: 70, c: 10 }, { others: 100 });
    const [free, named] = [await c.plan(), await c.plan("data", { toNode: "b" })];
    assert.deepEqual([free.toNode, free.claims[0].copyBytes, risksOf(free)], ["c", 31n * 2n ** 30n, ""]);
    assert.match(risksOf(named), /claim shop\/data may hold more data than thin pool pool of LVMVolumeGroup b/);
  });

  it("refuses a pool that cannot hold it, unless that can grow", async () => {
    const c = pools({ a: 30, b: 70 });
    assert.match((await c.plan("data", { toNode: "b" })).message, /is too full for the data of claim data/);
    c.groups.get("b").status.vgFree = "10Gi";
    assert.equal((await c.plan()).toNode, "b");
    c.groups.get("b").metadata.annotations = { "nodeward.dev/grow-thin-pools": "false" };
    assert.equal((await c.plan()).reason, "NoTarget");
  });

  it("counts the data of moves that are planned, or running", async () => {
    const c = pools({ a: 80, b: 30, c: 30 }, { claims: ["data", "more"], others: 100 });
    assert.deepEqual(
      (await c.evacuate()).map(({ forecast }) => forecast.toNode),
      ["b", "c"],
    );
    const volumes = [{ source: "data", toGroup: "b", sizeBytes: 40 * 2 ** 30 }];
    c.add("moves", { metadata: { name: "m", uid: "m" }, status: { phase: "Copying", volumes } });
    assert.equal((await c.plan("more")).toNode, "c");
  });
});

describe("the switch of a move", () => {
  const whole = { metadata: {}, status: { conditions: isTrue("Ready") } };
  const target = { metadata: { annotations: { "nodeward.dev/move-target": "shop/m/m" } } };
  const mayTurnBack = (legs, isSourceAway = false) => planSwitch(legs, isSourceAway, (leg) => leg.failure).mayTurnBack;

  it("never gives up a target whose source has failed, is being deleted, or is gone", () => {
    const failed = { ...whole, status: { conditions: [{ type: "Ready", status: "False" }] } };
    const deleted = { ...whole, metadata: { deletionTimestamp: "2026-01-01T00:00:00Z" } };
    for (const failure of [undefined, { reason: "TargetFailed" }])
      assert.deepEqual(
        [whole, failed, deleted, undefined].map((source) => mayTurnBack([{ source, target, failure }])),
        [true, false, false, false],
      );
  });

  it("keeps one claim's only copy when another claim of its pod is deleted", () => {
    const [kept, doomed] = [
      { source: whole, target },
      { source: whole, target, failure: { reason: "ClaimDeleted" } },
    ];
    assert.deepEqual(
      [mayTurnBack([kept, doomed], true), mayTurnBack([kept, doomed]), mayTurnBack([doomed], true)],
      [false, true, true],
    );
  });
});

describe("the progress of a move", () => {
  const of = (sender, totalBytes?: number) => progressOf([{ moved: { sizeBytes: 1000, totalBytes }, sender }]);
  const copying = (round: number, totalBytes: string) => ({
    phase: "Copying",
    round,
    totalBytes,
    doneBytes: "50",
    bytesPerSecond: "5",
  });

  it("is that of the first copy, also when a lost connection has put that in a later round", () => {
    assert.deepEqual(
      [copying(1, "200"), copying(2, "200"), copying(2, "100")].map((each) => of(each, 200).progress),
      ["25%", "25%", "100%"],
    );
    assert.equal(of({ phase: "CaughtUp", round: 1, totalBytes: "200" }).copiedBytes, 200);
    assert.deepEqual(of({ phase: "Waiting" }, 200), { bytesPerSecond: undefined });
  });
});
