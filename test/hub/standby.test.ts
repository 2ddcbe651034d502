import assert from "node:assert/strict";
import { StandbyCaches } from "../../hub/standby.ts";
import { leases, namespaces } from "../../kube/built-in.ts";
import { KubeClient } from "../../kube/client.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { Election } from "../../kube/leader-election.ts";
import { released } from "../../kube/leader-plan.ts";
import { sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { loggedScope } from "../support/rig.ts";
import { skippingClock } from "../support/skipping-clock.ts";
import { eventually } from "../support/wait.ts";

describe("a replica that waits out a silent leader", () => {
  const leaseMs = 1_500_000;
  const switches = { works: false, storage: false, maintenance: false };
  let plane, clock, logged;

  before(async () => {
    plane = await sharedControlPlane();
  });
  beforeEach(() => {
    clock = skippingClock();
    logged = loggedScope("standby", clock);
  });
  afterEach(() => logged.stop());

  /** Returns once it has begun to prepare. */
  async function candidate() {
    const lease = { name: uniqueName("lease"), namespace: "default" };
    const spec = { holderIdentity: "other", leaseDurationSeconds: leaseMs / 1000 };
    await plane.client.create(leases, { metadata: lease, spec });
    const [prepared, terms] = [[], []];
    const [prepare, lead] = [(scope) => prepared.push(scope), (term) => terms.push(term)];
    const startedAt = clock.elapsed();
    new Election(logged.scope, plane.client, { lease, identity: "a", leaseMs, prepare, lead });
    await eventually(() => {
      if (prepared.length === 0) clock.skip(leaseMs / 100);
      assert.equal(prepared.length, 1);
    });
    assert.ok(clock.elapsed() - startedAt >= (leaseMs * 2) / 3, "the leader may still be writing");
    const change = (changes) => plane.client.patch(leases, lease, { spec: changes });
    return { prepared: prepared[0], change, leads: () => eventually(() => terms[0] ?? assert.fail()) };
  }

  it("keeps what it prepared for the term that follows, and no longer", async () => {
    const { prepared, leads } = await candidate();
    clock.skip(leaseMs * 0.35);
    const term = await leads();
    assert.equal(prepared.signal.aborted, false);
    await term.scope.close();
    assert.equal(prepared.signal.aborted, true);
  });

  it("drops it when the leader renews", async () => {
    const { prepared, change } = await candidate();
    await change({ renewTime: "2026-01-01T00:00:00.000000Z" });
    await eventually(() => assert.ok(prepared.signal.aborted));
  });

  it("leads without it after a release, since the leader's last writes may be on their way", async () => {
    const { prepared, change, leads } = await candidate();
    await change(released);
    await leads();
    assert.ok(prepared.signal.aborted);
  });

  it("leads without it after a long pause", async () => {
    const { prepared, leads } = await candidate();
    clock.skip(leaseMs * 2);
    await leads();
    assert.ok(prepared.signal.aborted);
  });

  it("hands each cache over once", async () => {
    const caches = new StandbyCaches(logged.scope, plane.client, switches);
    assert.ok((await caches.take(namespaces)).items.some(({ metadata }) => metadata.name === "default"));
    assert.equal(await caches.take(namespaces), undefined);
  });

  it("hands over nothing that it could not list", async () => {
    const stranger = KubeClient.open(logged.scope, loadCredentials(await plane.kubeconfigFor("unknown")), "test");
    assert.equal(await new StandbyCaches(logged.scope, stranger, switches).take(namespaces), undefined);
  });
});
