import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { maintenancePolicies } from "../../../api/resources.ts";
import { startNodeward } from "../../support/sandbox.ts";
import { usePolicies } from "./policy-handles.ts";
import { grantUnwritten, useRig } from "./rig.ts";
import { windowAround } from "./wall-clock.ts";

describe("a MaintenancePolicy", () => {
  const rig = useRig();
  const policies = usePolicies(rig);
  const permission = (request) => findCondition(request.status.conditions, "nodeward.dev/Permitted")?.reason;

  /** A skip of hours would cost the hub its watches. It looks at the wall clock once a minute. */
  function moveTo(time: string) {
    rig.clock.jump(Date.parse(time) - rig.clock.now() - 60_000);
    rig.skip(60_000);
  }

  async function nodeward(...args) {
    const { kubeconfig, caFile, dir } = rig.plane;
    const hub = { NODEWARD_HUB_ADDRESS: rig.hub.address, NODEWARD_HUB_CA_FILE: caFile };
    const env = { NODEWARD_KUBECONFIG: kubeconfig, NODEWARD_NAMESPACE: rig.namespace, ...hub };
    const { code, stdout, stderr } = await (await startNodeward(["maintenance", ...args], env, { home: dir })).ended;
    assert.equal(code, 0, stderr);
    return stdout;
  }

  it("is refused for a bad zone, time, day, date, limit or address, by the field's name", async () => {
    const apply = (spec) =>
      rig.client.create(maintenancePolicies, { metadata: { name: "tried" }, spec }, { dryRun: true });
    const window = { days: ["SAT", "sunday", "Tues"], start: "22:00", end: "4:00", timeZone: "Europe/Berlin" };
    const freeze = { start: "2030-12-24", end: "2031-01-02T06:00:00+01:00" };
    await apply({ windows: [window, { start: "00:00", end: "24:00" }], freezes: [freeze] });
    const mistakes = [
      [{ windows: [{ ...window, timeZone: "Europe/Berlim" }] }, /windows\[0\].timeZone/],
      [{ windows: [{ ...window, timeZone: "" }] }, /windows\[0\].timeZone/],
      [{ windows: [{ ...window, start: "25:00" }] }, /windows\[0\].start/],
      [{ windows: [{ ...window, start: "04:00" }] }, /start and end must differ/],
      [{ windows: [{ ...window, days: ["Sat", "Caturday"] }] }, /windows\[0\].days\[1\]/],
      [{ windows: [{ ...window, days: [] }] }, /windows\[0\].days/],
      [{ windows: [] }, /spec.windows/],
      [{ freezes: [{ ...freeze, start: "2030-02-30" }] }, /freezes\[0\].start/],
      [{ freezes: [{ ...freeze, end: "2030-12-23" }] }, /end must not be before start/],
      [{ spread: [{ topologyKey: "zone" }] }, /needs maxUnavailable or maxDomains/],
      [{ spread: [{ topologyKey: "a zone", maxDomains: 1 }] }, /spread\[0\].topologyKey/],
      [{ holdWhile: [{ name: "a", prometheus: { url: "prometheus:9090", query: "up" } }] }, /prometheus.url/],
      [{ reboot: { whenFileExists: "reboot-required" } }, /whenFileExists/],
    ];
    for (const [spec, message] of mistakes) await assert.rejects(apply(spec), message);
  });

  it("holds its nodes, and no others, for a mistake that only the hub can see", async () => {
    const [bound, free] = await rig.nodes(2);
    await policies.label(bound, { tier: "db" });
    const freezes = [{ start: "2020-01-01T10:00", end: "2020-01-01T09:00" }];
    await policies.create("broken", { nodeSelector: { matchLabels: { tier: "db" } }, freezes }, "InvalidSpec");
    await Promise.all([rig.request(bound), rig.request(free)]);
    await rig.reaches(bound, "Pending", /MaintenancePolicy broken admits nothing: spec.freezes\[0\].end/);
    await rig.reaches(free, "Ready");
    await rig.finish(free);
    await policies.label(bound, { tier: null });
    await rig.reaches(bound, "Ready");
    await policies.says("broken", "Ready", "InvalidSpec");
  });

  it("admits only inside a window and outside a freeze, says when that is, and finishes what has begun", async () => {
    const [first, second] = await rig.nodes(2);
    const pod = await rig.pod(first);
    moveTo("2027-03-27T12:00:00Z");
    const windows = [{ days: ["sat"], start: "22:00", end: "04:00", timeZone: "Europe/Berlin" }];
    await policies.create("weekends", {
      windows,
      freezes: [{ name: "audit", start: "2027-04-01", end: "2027-04-05" }],
    });
    const { status } = await policies.says("weekends", "Open", "OutsideWindow");
    assert.deepEqual([status.nodes, status.opensAt], [2, "2027-03-27T21:00:00Z"]);
    await rig.request(first, { drainSpec: { timeoutSeconds: 0 } });
    const waiting = await rig.reaches(
      first,
      "Pending",
      /next window opens at 2027-03-27T21:00:00Z \(Sat 22:00 Europe\/Berlin\)/,
    );
    assert.equal(permission(waiting), "OutsideWindow");

    moveTo("2027-03-27T21:00:00Z");
    await rig.evicted(pod);
    await policies.says("weekends", "Open", "Open", /until 2027-03-28T02:00:00Z/);
    await rig.request(second);
    await rig.reaches(second, "Pending", /allows 1 at a time/);
    moveTo("2027-03-28T02:00:00Z");
    await rig.reaches(second, "Pending", /no window open; the next window opens at 2027-04-10T20:00:00Z/);
    await rig.reap(pod);
    assert.equal(permission(await rig.skipUntil(1000, () => rig.reaches(first, "Ready"))), "Permitted");
    await rig.finish(first);

    moveTo("2027-04-03T21:00:00Z");
    await rig.reaches(
      second,
      "Pending",
      /is frozen until 2027-04-06T00:00:00Z \(audit\); the next window opens at 2027-04-10/,
    );
    assert.equal(await rig.isCordoned(second), false);
    await policies.remove("weekends");
    await rig.reaches(second, "Ready");
  });

  it("takes back a slot that could not be written before the window closed", async () => {
    const node = await rig.node();
    moveTo("2027-01-02T03:30:00Z");
    await policies.create("nights", { windows: [{ start: "22:00", end: "04:00" }] });
    await grantUnwritten(rig, node);
    moveTo("2027-01-02T04:00:00Z");
    await policies.says("nights", "Open", "OutsideWindow");
    rig.proxy.fault = undefined;
    await rig.reaches(node, "Pending", /no window open/);
  });

  it("spreads by zone, counts nodes that are down, and puts those without the label together", async () => {
    const [a1, a2, b1, bare1, bare2] = await rig.nodes(5);
    await Promise.all([a1, a2, b1].map((name) => policies.label(name, { zone: name === b1 ? "b" : "a" })));
    await rig.configure({ maxParallelOperations: 9 });
    await rig.setReady(a1, false);
    await policies.create("zones", { spread: [{ topologyKey: "zone", maxUnavailable: 1, maxDomains: 2 }] });
    await rig.request(bare1);
    await rig.reaches(bare1, "Ready");
    await Promise.all([a2, b1, bare2].map((name) => rig.request(name)));
    await rig.reaches(
      a2,
      "Pending",
      new RegExp(`allows 1 of 2 nodes .* among zone=a .* used by ${a1} \\(not Ready\\)`),
    );
    await rig.reaches(bare2, "Pending", /among the nodes without zone/);
    await rig.reaches(b1, "Pending", /allows 2 values of zone at a time \(maxDomains\), taken in \(no label\), a by/);
    await rig.remove(a2);
    await rig.setReady(a1, true);
    await rig.reaches(b1, "Ready");
  });

  it("lets --urgent past a window with an Event, shows --reason, and keeps to the order of its calendar", async () => {
    const [late, soon, hurried] = await rig.nodes(3);
    const now = rig.clock.now();
    await policies.label(late, { late: "true" });
    await policies.create("all", { windows: [windowAround(now, 60, 300)] });
    await policies.create("late", {
      nodeSelector: { matchLabels: { late: "true" } },
      windows: [windowAround(now, 120, 400)],
    });
    for (const name of [late, soon]) await rig.request(name);
    assert.match(await nodeward("start", hurried, "--dry-run"), /would wait: MaintenancePolicy all has no window open/);
    await nodeward("start", hurried, "--urgent", "--reason", "CVE in the NIC", "--wait");
    const name = `${hurried}.cli.nodeward.dev`;
    const event = (await rig.eventsOf(name)).find(({ reason }) => reason === "Urgent");
    assert.match(event.message, /admitted as urgent.*: CVE in the NIC/);
    assert.match(await rig.plane.kubectl("get", "nodemaintenances", "-n", rig.namespace), /CVE in the NIC/);

    assert.match(await nodeward("finish", hurried, "--dry-run"), /^Would finish/);
    const [text, json, listed, planned] = await Promise.all([
      nodeward("calendar"),
      nodeward("calendar", "--days", "1", "-o", "json"),
      nodeward("list", "--node", hurried, "-o", "json"),
      nodeward("plan", soon, "-o", "json"),
    ]);
    assert.deepEqual(
      JSON.parse(listed).requests.map(({ phase, deleting, urgent, reason }) => [phase, deleting, urgent, reason]),
      [["Ready", false, true, "CVE in the NIC"]],
    );
    assert.match(JSON.parse(planned).waitsFor, /all has no window open/);
    assert.match(
      text,
      new RegExp(`^OPENS .*\\n${hurried} +Ready .* urgent: CVE in the NIC\\n.*\\n1 +${soon} .*\\n2 +${late} `, "s"),
    );
    const { windows, queue } = JSON.parse(json);
    const minutes = (time) => Math.ceil((Date.parse(time) - now) / 60_000);
    assert.deepEqual(
      windows.map((each) => [each.policies, each.nodes, minutes(each.opensAt), minutes(each.closesAt)]),
      [
        [["all"], 2, 60, 300],
        [["all", "late"], 1, 120, 300],
      ],
    );
    await rig.finish(name);
    for (const { node, notBefore } of queue) {
      await rig.reaches(node, "Pending", new RegExp(`opens at ${notBefore}`));
      moveTo(notBefore);
      await rig.reaches(node, "Ready");
      await rig.finish(node);
    }
  });

  it("says that it limits nothing where another operator admits the requests", async () => {
    await rig.hub.restart({ maintenance: "off" });
    await policies.create("ignored", {}, "MaintenanceOff");
    await rig.hub.restart();
    await policies.says("ignored", "Ready", "NoNodes");
  });
});
