import assert from "node:assert/strict";
import fc from "fast-check";
import { findCondition } from "../../../api/conditions.ts";
import { phaseOf } from "../../../api/maintenance.ts";
import { nodeMaintenances } from "../../../api/resources.ts";
import { holdsSlot } from "../../../hub/maintenance/request-state.ts";
import { Informer } from "../../../kube/informer.ts";
import { loggedScope } from "../../support/rig.ts";
import { eventually } from "../../support/wait.ts";
import { usePolicies } from "./policy-handles.ts";
import { useRig } from "./rig.ts";
import { isInside } from "./wall-clock.ts";

const window = { days: ["Sat"], start: "22:00", end: "02:30", timeZone: "Europe/Berlin" };
/** Around the window's edges, in the night in which its end does not exist. */
const [inside, outside] = [
  ["2027-03-27T21:00:00Z", "2027-03-27T23:00:00Z", "2027-03-28T00:50:00Z"],
  ["2027-03-27T20:50:00Z", "2027-03-28T01:00:00Z", "2027-03-28T21:30:00Z"],
];

const rounds = fc.record({
  /** The hub dies as the API server answers its nth write to a request. */
  killAt: fc.integer({ min: 1, max: 14 }),
  startsAt: fc.constantFrom(...inside),
  returnsAt: fc.constantFrom(...inside, ...outside, ...outside),
  down: fc.constantFrom(undefined, 0, 2, 5),
});

describe("admission under a policy, across kills of the hub", () => {
  const rig = useRig();
  const policies = usePolicies(rig);

  it("never happens outside the window, and never takes a zone over its limit", async function () {
    this.timeout(300_000);
    const names = await rig.nodes(6);
    const zoneOf = (name) => Math.floor(names.indexOf(name) / 2);
    await Promise.all(names.map((name) => policies.label(name, { zone: `z${zoneOf(name)}` })));
    await rig.configure({ maxParallelOperations: 6 });
    await policies.create("nights", {
      windows: [window],
      spread: [{ topologyKey: "zone", maxUnavailable: 1, maxDomains: 2 }],
    });
    const moveTo = (time) => rig.clock.jump(Date.parse(time) - rig.clock.now());

    const observer = loggedScope("observer");
    const requests = new Informer(observer.scope, rig.client, nodeMaintenances, {
      selection: { namespace: rig.namespace },
    });
    const [breaches, admissions] = [[], []];
    let down = [];
    requests.onChange((_, after, before) => {
      if (!after || phaseOf(after) === "Pending" || (before && phaseOf(before) !== "Pending")) return;
      const at = findCondition(after.status.conditions, "nodeward.dev/PinnedPods").lastTransitionTime;
      const holders = [...requests.values()].filter(holdsSlot).map(({ spec }) => spec.nodeName);
      const zones = [...new Set([...holders, ...down])].map(zoneOf);
      admissions.push(at);
      if (!isInside(window, Date.parse(at))) breaches.push(`admitted at ${at}`);
      if (zones.length > 2 || new Set(zones).size < zones.length) breaches.push(`zones ${zones.join()} are away`);
    });
    await requests.whenSynced;
    const ready = () =>
      [...requests.values()].filter((each) => phaseOf(each) === "Ready" && !each.metadata.deletionTimestamp);

    async function play({ killAt, startsAt, returnsAt, down: index }) {
      down = index === undefined ? [] : [names[index]];
      await rig.hub.stop();
      await Promise.all(names.map((name) => rig.setReady(name, !down.includes(name))));
      const asked = names.filter((name) => !down.some((each) => zoneOf(each) === zoneOf(name)));
      await Promise.all(asked.map((name) => rig.request(name)));
      moveTo(startsAt);
      let writes = 0;
      rig.proxy.fault = ({ method, url }, forward) => {
        if (method !== "PATCH" || !url.pathname.includes("/nodemaintenances/") || ++writes !== killAt) return false;
        forward(() => {
          void rig.hub.stop();
          return false;
        });
        return true;
      };
      await rig.hub.restart();
      await eventually(async () => {
        await Promise.all(ready().map(({ metadata }) => rig.remove(metadata.name)));
        assert.ok(rig.hub.scope.signal.aborted);
      });
      await rig.hub.stop();
      rig.proxy.fault = undefined;
      moveTo(returnsAt);
      await rig.hub.restart();
      await eventually(async () => {
        await Promise.all(ready().map(({ metadata }) => rig.remove(metadata.name)));
        const said = [...requests.values()].map(({ status }) => findCondition(status?.conditions, "Ready")?.message);
        assert.deepEqual(
          said.filter((message) => inside.includes(returnsAt) || !/no window open/.test(message)),
          [],
        );
      });
      await Promise.all(asked.map(rig.finish));
    }

    for (const round of fc.sample(fc.noBias(rounds), 8)) {
      await play(round);
      assert.deepEqual(breaches, [], JSON.stringify(round));
    }
    await observer.stop();
    assert.ok(admissions.length >= 8, `only ${admissions.length} admissions`);
  });
});
