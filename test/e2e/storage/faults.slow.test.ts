import assert from "node:assert/strict";
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { findCondition } from "../../../api/conditions.ts";
import { lvmLogicalVolumes, manifestWorks } from "../../../api/resources.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { hubAccount, sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { runAgent, runHub } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { groupSpec, recordStates, startStorageNode, storageObjects, thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";

/** Reads LVM at once, and hands the report over late. */
const lateReport = 'report=$(lvm "$@") && hold && echo "$report"';

describe("volumes when LVM is late, hangs or lies", () => {
  needsRoot();
  const clock = skippingClock();
  let plane, proxy, hub, node, wrapper, groups, volumes, states, name;
  const create = (as = name) => volumes.create(as, thick(node.group.name, as, "8Mi"));
  const phasesOf = ({ metadata }) =>
    [...new Set(states.of(metadata.uid).map(({ status }) => status?.phase))].filter(Boolean);
  const hasFinalizer = (as = name) => eventually(async () => assert.ok((await volumes.get(as)).metadata.finalizers));
  /** Passes time until the check holds, little by little, so that no command's deadline is reached by it. */
  const soon = (check) =>
    eventually(() => {
      clock.skip(300);
      return check();
    });
  /** A change that makes the agent scan, and that concerns no object. */
  const disturb = () => node.group.lvm("vgchange", `--addtag=${uniqueName("tag")}`, node.group.vgName);

  before(async () => {
    plane = await sharedControlPlane();
    ({ groups, volumes } = storageObjects(plane.client));
    proxy = await startApiProxy(plane);
    hub = await runHub(plane, {
      kubeconfig: await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), proxy.server),
    });
    node = await startStorageNode(plane, hub, { agentOptions: { clock, lvmTimeoutMs: 20_000 } });
    wrapper = node.wrapper;
    states = await recordStates(plane.client, lvmLogicalVolumes);
  });
  beforeEach(() => {
    name = uniqueName("vol");
  });
  after(async () => {
    for (const part of [states, node, hub, proxy]) await part?.stop();
  });

  it("never says Failed or creates twice when scans from before and after the lvcreate are held back", async () => {
    const before = await wrapper.fault("fullreport", lateReport);
    await disturb();
    await before.reached();
    const made = await create();
    await hasFinalizer();
    const creation = await wrapper.fault("lvcreate", 'hold; lvm "$@"');
    await before.lift();
    await creation.reached();
    const after = await wrapper.fault("fullreport", lateReport);
    await creation.lift();
    await after.reached();
    await volumes.annotate(name, { "example.com/prod": "once more" });
    assert.ok((await node.lvs())[name]);
    assert.notEqual((await volumes.get(name)).status?.phase, "Created");
    await after.lift();
    await volumes.phase(name, "Created");
    assert.ok(!phasesOf(made).includes("Failed"));
    assert.equal((await wrapper.calls("lvcreate", name)).length, 1);
  });

  it("never says Created for a reused name until its own volume is read back", async () => {
    await create();
    const old = (await volumes.phase(name, "Created")).metadata.annotations["nodeward.dev/uuid"];
    const stale = await wrapper.fault("fullreport", lateReport);
    await disturb();
    await stale.reached();
    await volumes.delete(name);
    await stale.lift();
    await volumes.gone(name);
    assert.equal((await node.lvs())[name], undefined);

    const held = await wrapper.fault("fullreport", lateReport);
    const again = await create();
    await held.reached();
    await hasFinalizer();
    assert.notEqual((await volumes.get(name)).status?.phase, "Created");
    await held.lift();
    await volumes.phase(name, "Created");
    const { lv_uuid } = (await node.lvs())[name];
    assert.notEqual(lv_uuid, old);
    await eventually(() => assert.ok(phasesOf(again).includes("Created")));
    for (const { status, metadata } of states.of(again.metadata.uid)) {
      assert.notEqual(status?.phase, "Failed");
      if (status?.phase === "Created") assert.equal(metadata.annotations["nodeward.dev/uuid"], lv_uuid);
    }
  });

  it("removes a volume that was deleted while its lvcreate ran", async () => {
    const creation = await wrapper.fault("lvcreate", 'hold; lvm "$@"');
    await create();
    await creation.reached();
    await volumes.reason(name, "Creating");
    await volumes.delete(name);
    await creation.lift();
    await volumes.gone(name);
    assert.equal((await wrapper.calls("lvremove", name)).length, 1);
    assert.equal((await node.lvs())[name], undefined);
  });

  it("finds its volume after the agent died between the lvcreate and its report", async () => {
    const creation = await wrapper.fault("lvcreate", 'lvm "$@" >/dev/null; hold');
    const made = await create();
    await creation.reached();
    await node.agent.stop();
    await creation.lift();
    await node.agent.restart();
    const { metadata } = await volumes.phase(name, "Created");
    assert.equal(metadata.annotations["nodeward.dev/uuid"], (await node.lvs())[name].lv_uuid);
    assert.equal((await wrapper.calls("lvcreate", name)).length, 1);
    assert.ok(!phasesOf(made).includes("Failed"));
  });

  it("does not remake a volume that vanished before the hub could record it", async () => {
    const refusals = [];
    proxy.fault = ({ method, url, response }) => {
      const refused =
        method === "PATCH" &&
        url.pathname.endsWith(`/${name}`) &&
        states.of(made.metadata.uid).at(-1)?.metadata.finalizers;
      if (refused) refusals.push(response.writeHead(409).end("{}"));
      return Boolean(refused);
    };
    const made = { metadata: { uid: "" } };
    Object.assign(made, await create());
    await eventually(() => assert.notEqual(refusals.length, 0));
    assert.notEqual((await volumes.get(name)).status?.phase, "Created");
    await node.group.lvm("lvremove", "--yes", `${node.group.vgName}/${name}`);
    await volumes.phase((await create(uniqueName("later"))).metadata.name, "Created");
    proxy.fault = undefined;
    await volumes.reason(name, "Lost");
    assert.ok((await volumes.get(name)).metadata.annotations["nodeward.dev/uuid"]);
    assert.equal((await wrapper.calls("lvcreate", name)).length, 1);
  });

  it("counts an lvcreate that outlasts its deadline as unknown, and then reads what it did", async () => {
    const creation = await wrapper.fault("lvcreate", 'lvm "$@" >/dev/null; hold');
    const made = await create();
    await creation.reached();
    clock.skip(20_000);
    await volumes.phase(name, "Created");
    await creation.lift();
    assert.match(
      node.agent.logged("storage operation failed").at(-1).err.message,
      /lvcreate did not end within 20000 ms/,
    );
    assert.equal((await wrapper.calls("lvcreate", name)).length, 1);
    assert.ok(!phasesOf(made).includes("Failed"));
  });

  it("says Failed in LVM's words only when lvcreate keeps failing, holds up no other volume, and recovers", async () => {
    const fault = await wrapper.fault(
      "lvcreate",
      `case "$*" in *${name}*) echo "  No luck today." >&2; exit 5;; esac; lvm "$@"`,
    );
    const made = await create();
    await soon(async () => assert.equal((await volumes.get(name)).status?.phase, "Failed"));
    assert.match((await volumes.reason(name, "CreationFailed")).message, /No luck today/);
    assert.ok((await wrapper.calls("lvcreate", name)).length >= 3);
    const other = await create(uniqueName("vol"));
    await volumes.phase(other.metadata.name, "Created");
    await fault.lift();
    await soon(() => assert.ok(phasesOf(made).includes("Created")));
  });

  it("judges an lvextend that ends in an error by the size that it then reads", async () => {
    const made = await create();
    await volumes.phase(name, "Created");
    const fault = await wrapper.fault("lvextend", 'lvm "$@"; echo "  New size matches existing size." >&2; exit 5');
    await volumes.patch(name, { spec: { size: "16Mi" } });
    await soon(async () => assert.equal((await volumes.get(name)).status.actualSize, "16Mi"));
    await volumes.phase(name, "Created");
    await fault.lift();
    assert.doesNotMatch(JSON.stringify(states.of(made.metadata.uid)), /Failed/);
  });

  const unreadable = {
    hangs: "hold",
    fails: 'echo "  Cannot read." >&2; exit 5',
    "is empty": "true",
    "is cut short": 'lvm "$@" | head -c 900',
    "lacks a volume's row": 'lvm "$@" | awk \'/"lv_attr"/ && !dropped++ { next } 1\'',
  };
  for (const [what, shell] of Object.entries(unreadable)) {
    it(`says unknown, not lost or deleted, while the report ${what}`, async () => {
      const [kept, deleted] = await Promise.all([create(), create(`${name}-deleted`)]);
      for (const { metadata } of [kept, deleted]) await volumes.phase(metadata.name, "Created");
      const fault = await wrapper.fault("fullreport", shell);
      await volumes.delete(deleted.metadata.name);
      await eventually(async () => {
        clock.skip(3000);
        assert.equal(findCondition((await volumes.get(name)).status.conditions, "Ready").status, "Unknown");
      });
      await volumes.reason(deleted.metadata.name, "ScanFailed");
      await groups.phase(node.group.name, "NotReady");
      assert.equal(findCondition((await node.status()).conditions, "Connected").status, "True");
      await fault.lift();
      await soon(async () => assert.equal(await volumes.get(deleted.metadata.name), undefined));
      await volumes.reason(name, "Created");
      assert.deepEqual(
        phasesOf(kept).filter((phase) => phase !== "Pending"),
        ["Created"],
      );
    });
  }

  it("says unknown while lsblk cannot tell which partitions --devices covers", async () => {
    const lsblk = join(node.group.dir, "bin", "lsblk");
    const readiness = async () => findCondition((await groups.get(node.group.name)).status.conditions, "VGReady");
    await writeFile(lsblk, '#!/bin/sh\necho "no list today" >&2; exit 1\n', { mode: 0o755 });
    await disturb();
    await soon(async () => assert.match((await readiness()).message, /unknown: lsblk: no list today/)).finally(() =>
      rm(lsblk),
    );
    await soon(async () => assert.equal((await readiness()).status, "True"));
  });

  it("reads a report with advice in its middle and a warning beside it", async () => {
    const advice =
      'echo "  WARNING: mind the gap" >&2; lvm "$@" 2>/dev/null | sed \'/"report": \\[/a\\  Consider pruning the VG archive.\'';
    const fault = await wrapper.fault("fullreport", advice);
    await create();
    await volumes.phase(name, "Created");
    await eventually(() =>
      assert.ok(node.agent.logged("command warned").some(({ warning }) => warning.includes("mind the gap"))),
    );
    await fault.lift();
  });

  it("writes nothing to the API server at rest, though it goes on looking", async () => {
    const scanned = async () => {
      const before = (await wrapper.calls("fullreport")).length;
      await eventually(async () => {
        clock.skip(30_000);
        assert.ok((await wrapper.calls("fullreport")).length > before);
      });
    };
    const calls = () =>
      proxy.calls
        .filter(({ isWatch, url }) => !isWatch && url.pathname.includes("storage.deckhouse.io"))
        .map(({ method, url }) => `${method} ${url.pathname}`);
    await node.agent.restart({ lvmTimeoutMs: 3_600_000 });
    await groups.phase(node.group.name, "Ready");
    await scanned();
    await scanned();
    const before = calls().length;
    for (let round = 0; round < 3; round++) await scanned();
    assert.deepEqual(calls().slice(before), []);
  });

  const unable = {
    LVMNotFound: { storage: "on", storageEnv: { PATH: "/nonexistent" } },
    StorageOff: { storage: "off" },
  };
  for (const [reason, options] of Object.entries(unable)) {
    it(`says ${reason} on a group of an agent that cannot manage it`, async () => {
      const agent = await runAgent(plane, hub, options);
      await groups.create(name, groupSpec(agent.node, "data", { blockDeviceSelector: {} }));
      await groups.reason(name, reason, "VGReady");
      const manifests = [{ apiVersion: "v1", kind: "ConfigMap", metadata: { name, namespace: "default" } }];
      const work = { name, namespace: agent.workNamespace };
      await plane.client.create(manifestWorks, { metadata: work, spec: { workload: { manifests } } });
      await eventually(async () => {
        const { status } = await plane.client.get(manifestWorks, work);
        assert.equal(findCondition(status?.conditions, "Applied")?.status, "True");
      });
      await agent.stop();
    });
  }
});
