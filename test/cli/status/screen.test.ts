import assert from "node:assert/strict";
import fc from "fast-check";
import { parse } from "yaml";
import { parseSelector } from "../../../api/label-selector.ts";
import { timestamp } from "../../../api/object.ts";
import { documentOf, screenOf } from "../../../cli/output.ts";
import { checkFilter, fleetOf } from "../../../cli/status/fleet.ts";
import { render } from "../../../cli/status/screen.ts";
import { viewOf } from "../../../cli/status/status.ts";

const nowMs = Date.parse("2026-06-01T12:00:00Z");
const ago = (minutes) => timestamp(nowMs - minutes * 60_000);
const gibibytes = (count) => String(count * 2 ** 30);
const unmet = (type, reason, message = reason, minutes = 10) => [
  { type, status: "False", reason, message, lastTransitionTime: ago(minutes) },
];
const object = (name, node, more) => ({
  name,
  node,
  createdAt: ago(60),
  conditions: [{ type: "Ready", status: "True" }],
  ...more,
});

/** A healthy fleet, with a group, four works and four volumes on each node. */
function fleetWith(size) {
  const fleet = fleetOf(() => [], {});
  const { items } = fleet;
  for (let at = 0; at < size; at++) {
    const node = `node-${at}`;
    const [pool, rack] = [at < 2 ? "db" : "", `r${at % 3}`];
    items.Agent.push(
      object(node, undefined, { connected: true, pool, version: "1", workNamespace: node, filesystems: [] }),
    );
    items.Node.push({ name: node, labels: { rack }, ready: "True" });
    const thinPools = [{ name: "thin", sizeBytes: gibibytes(40), usedBytes: gibibytes(at === 1 ? 30 : 10) }];
    const sizes = { sizeBytes: gibibytes(100), allocatedBytes: gibibytes(50) };
    items.Group.push(object(`${node}.fast`, node, { vgName: "fast", phase: "Ready", ...sizes, thinPools }));
    for (const each of "abcd") {
      items.Work.push(object(each, node, { namespace: node, manifestCount: 1, rollout: at === 0 ? "kernel" : "" }));
      items.Volume.push(object(`${node}-${each}`, node, { phase: "Created", reason: "" }));
    }
  }
  items.Pool.push(object("db", undefined, { nodes: 2, readyNodes: 2, volumeGroups: 2, readyVolumeGroups: 2 }));
  const progress = { total: size, succeeded: size / 2, inFlight: 1, failed: 0, pool: "", activeNodes: [] };
  items.Rollout.push(object("kernel", undefined, { ...progress, conditions: unmet("RolledOut", "Progressing") }));
  return fleet;
}

const maintenanceOf = (node, phase) =>
  object(node, node, { namespace: "ops", phase, requestorId: "me", additionalRequestors: [], reason: "" });
const evictionOf = (node, minutes) => ({
  node,
  work: "old",
  reason: "WorkMissing",
  startTime: ago(1),
  deadline: ago(-minutes),
  deletesObjects: true,
  message: "",
});
const shown = (fleet, options = {}, stream = {}, env = {}) =>
  render(viewOf(fleet, options, nowMs), screenOf(stream, env));
const problemsIn = (fleet) =>
  viewOf(fleet, {}, nowMs).problems.map(({ severity, object, reason }) => [severity, object, reason].join(" "));

describe("the screen of nodeward status", () => {
  it("holds 5,000 nodes in any terminal, and a thousand problems alike do not hide the one that differs", () => {
    const fleet = fleetWith(5000);
    const { Agent, Volume, Maintenance, Eviction } = fleet.items;
    for (const agent of Agent.slice(1000, 2000)) agent.connected = false;
    Volume.at(-1).conditions = unmet("Ready", "Lost", "its disk is gone");
    for (let at = 0; at < 300; at++) {
      Maintenance.push(maintenanceOf(`node-${at}`, at === 299 ? "Draining" : "Pending"));
      Eviction.push(evictionOf(`node-${at}`, 342 - at));
    }
    const view = viewOf(fleet, {}, nowMs);
    for (const [rows, columns] of [
      [16, 40],
      [24, 80],
      [50, 200],
    ]) {
      const lines = render(view, screenOf({ rows, columns }, {}));
      assert.ok(lines.length < rows && lines.every((line) => line.length <= columns), lines.join("\n"));
    }
    assert.match(render(view, screenOf({ rows: 24, columns: 80 }, {})).join("\n"), /volume\/node-4999-d +Lost/);
    const text = render(view, screenOf({}, {})).join("\n");
    for (const expected of [
      /^Problems: 1301 errors\n/,
      /node\/node-1000 and 999 more +Disconnected/,
      /Agents: 5000 \(4000 connected, 1000 disconnected\)\n/,
      /Capacity: \[#{10}-{10}\] +50%, 244Ti of 488Ti allocated in 5000 groups/,
      /fast\/thin +5000 +\[#{5}-{15}\] +25% .* 75% node-1\n/,
      /Volumes: 20000 \(1 with a problem\)\n/,
      /kernel +Progressing +\[#####-----\] +50% +2500\/5000/,
      /Maintenance: 300 \(299 Pending, 1 Draining\); the first \d+ of 300 rows\n.*\nnode-299 /,
      /Pending evictions: 300; .*\n.*\nnode-299 +old +WorkMissing +in 43m /,
      /-o wide shows every row\.$/,
    ]) {
      assert.match(text, expected);
    }
  });

  it("lists every item where there is room, and in the wide form", () => {
    const small = shown(fleetWith(2)).join("\n");
    assert.match(small, /^Problems: none\nAgents: 2 .*node-1 +d +1 .*node-1-d .*Pending evictions: none$/s);
    assert.equal(shown(fleetWith(100), { output: "wide" }).filter((line) => line.startsWith("node-")).length, 1000);
  });

  it("blames a dead node once, excuses one under maintenance, and lets a wait or a pause be", () => {
    const fleet = fleetWith(4);
    const { Agent, Node, Work, Volume, Group, Maintenance, Claim } = fleet.items;
    for (const agent of Agent.slice(0, 3)) agent.connected = false;
    Node[0].ready = "Unknown";
    Work[0].conditions = unmet("nodeward.dev/Delivered", "AgentDisconnected");
    Group[0].conditions = [...unmet("AgentReady", "AgentDisconnected"), ...unmet("Ready", "InvalidConditionStates")];
    Maintenance.push(maintenanceOf("node-1", "Ready"));
    Agent[2].conditions = [{ type: "Retired", status: "True", reason: "Forced" }];
    Work[12].conditions = [
      ...unmet("nodeward.dev/Delivered", "Paused"),
      { type: "Available", status: "Unknown", reason: "ResourcesStatusUnknown" },
    ];
    Work[13].conditions = [];
    Volume[12].conditions = unmet("Ready", "Creating", "", 4);
    Volume[13].conditions = unmet("Ready", "Creating", "", 5);
    const waiting = [{ type: "nodeward.dev/Waiting", status: "True", reason: "NoRoom", message: "" }];
    Claim.push(object("data", "", { namespace: "shop", conditions: waiting }));
    assert.deepEqual(problemsIn(fleet), [
      "error node/node-0 NodeNotReady",
      "error claim/shop/data NoRoom",
      "warning node/node-1 Disconnected",
      "warning volume/node-3-b Creating",
      "warning work/node-3/b NoStatus",
    ]);
  });

  it("reports a queued maintenance only if its node is known not to exist", () => {
    const fleet = fleetWith(1);
    for (const node of ["node-0", "typo"])
      fleet.items.Maintenance.push({ ...maintenanceOf(node, "Pending"), conditions: unmet("Ready", "Pending") });
    assert.deepEqual(problemsIn(fleet), ["error maintenance/ops/typo NodeNotFound"]);
    fleet.items.Node = [];
    fleet.gaps.Node = { message: "refused", isSwitchedOff: false };
    assert.deepEqual(problemsIn(fleet), []);
  });

  it("filters by node, labels and pool, and refuses a filter that it cannot apply or that selects nothing", () => {
    const fleet = fleetWith(6);
    const chosen = (filter) => {
      const { fleet: part } = viewOf(fleet, filter, nowMs);
      checkFilter(part, filter);
      const { Agent, Pool, Rollout, Volume } = part.items;
      return [...[Agent, Pool, Rollout].flat().map(({ name }) => name), Volume.length].join(" ");
    };
    assert.equal(chosen({ node: "node-0" }), "node-0 db kernel 4");
    assert.equal(chosen({ selector: parseSelector("rack=r2") }), "node-2 node-5 8");
    assert.equal(chosen({ selector: parseSelector("rack!=r0"), pool: "db" }), "node-1 db 4");
    assert.throws(() => chosen({ pool: "typo" }), /no NodePool named "typo"/);
    fleet.gaps.Node = { message: "you may not list nodes" };
    assert.throws(() => chosen({ selector: parseSelector("!rack") }), /--selector needs .* may not list nodes/);
  });

  it("has colour on a terminal only, and never under NO_COLOR", () => {
    const isColoured = (isTTY, env) => shown(fleetWith(2), {}, { isTTY }, env).join("").includes("\x1b[");
    assert.deepEqual(
      [isColoured(true, {}), isColoured(true, { NO_COLOR: "" }), isColoured(false, { FORCE_COLOR: "1" })],
      [true, true, true],
    );
    assert.deepEqual(
      [
        isColoured(false, {}),
        isColoured(true, { TERM: "dumb" }),
        isColoured(true, { NO_COLOR: "1", FORCE_COLOR: "1" }),
      ],
      [false, false, false],
    );
  });

  it("lets no text of an object steer the terminal, in any form, and documents read back unchanged", () => {
    const steering = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/u;
    const unit = fc.constantFrom(
      ..."\0\x07\x1b\n\r\t\x7f\x85\x9b\xad\u061c\u200f\u2028\u202e\u2066\ufeff\u{e0041}\\\"' #:aé".split(/(?:)/u),
    );
    const property = fc.property(fc.string({ unit }), (text) => {
      const fleet = fleetWith(2);
      fleet.gaps.Pool = { message: text };
      Object.assign(fleet.items.Agent[0], { version: text });
      Object.assign(fleet.items.Group[0], { vgName: text });
      fleet.items.Work[0].conditions = unmet("Applied", text, text);
      fleet.items.Maintenance.push(maintenanceOf("node-0", text));
      const [json, yaml] = [documentOf({ text }, "json"), documentOf({ text }, "yaml")];
      const lines = [...shown(fleet), ...shown(fleet, { output: "wide" }), ...json.split("\n"), ...yaml.split("\n")];
      assert.doesNotMatch(lines.join(""), steering);
      assert.deepEqual([JSON.parse(json), parse(yaml)], [{ text }, { text }]);
    });
    fc.assert(property, { numRuns: 100 });
  });
});
