import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFile } from "node:fs/promises";
import { lvmLogicalVolumes, manifestWorks } from "../../api/resources.ts";
import { Daemon } from "../../cli/sandbox/daemon.ts";
import { needsRoot } from "../support/needs-root.ts";
import { upSandbox } from "../support/sandbox.ts";
import { thick } from "../support/storage-rig.ts";
import { eventually } from "../support/wait.ts";
import { alerts, dashboardQueries, promtool } from "./promtool.ts";

describe("the programs' probes, metrics and logs", () => {
  needsRoot();
  let sandbox;

  const logOf = (name: string) =>
    new Daemon(sandbox.dir, name)
      .log()
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
  const get = (name: string, path: string) =>
    fetch(`http://127.0.0.1:${logOf(name).findLast(({ msg }) => msg === "serving probes and metrics").port}${path}`);
  const scrape = async (name: string) => (await get(name, "/metrics")).text();
  const shows = (name: string, ...samples: string[]) =>
    eventually(async () => {
      const lines = (await scrape(name)).split("\n");
      for (const sample of samples) assert.ok(lines.includes(sample), `${name} does not show ${sample}`);
    });

  before(async () => {
    const env = { NODEWARD_HTTP_LISTEN: "127.0.0.1:0", NODEWARD_LOG_LEVEL: "debug" };
    sandbox = await upSandbox(["--nodes", "1"], { env });
    const [{ workNamespace, volumeGroup }] = sandbox.nodes;
    const manifest = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "watched", namespace: "default" } };
    await sandbox.client.create(manifestWorks, {
      metadata: { name: "watched", namespace: workNamespace },
      spec: { workload: { manifests: [manifest] } },
    });
    await sandbox.client.create(lvmLogicalVolumes, {
      metadata: { name: "watched" },
      spec: thick(volumeGroup, "watched", "1Gi"),
    });
    await shows("hub", 'nodeward_hub_works{state="Applied"} 1', 'nodeward_hub_volumes{phase="Created"} 1');
  });
  after(() => sandbox?.command("down"));

  it("count what was done, and name no object or node", async () => {
    await shows(
      "hub",
      "nodeward_hub_leader 1",
      "nodeward_hub_streams 1",
      'nodeward_hub_nodes{state="Connected"} 1',
      `nodeward_hub_capacity_bytes{state="Allocated"} ${2 ** 30}`,
      'nodeward_watches_broken{resource="manifestworks"} 0',
    );
    await shows(
      "node-1",
      "nodeward_agent_connected 1",
      "nodeward_agent_storage_ready 1",
      'nodeward_agent_volumes{phase="Created"} 1',
      'nodeward_storage_commands_total{command="lvm lvcreate",result="ok"} 1',
    );
    assert.match(await scrape("node-1"), /^nodeward_reconciles_total{queue="works",result="ok"} [1-9]/m);
    assert.doesNotMatch(await scrape("node-1"), /"[^"\n]*watched/);
    assert.doesNotMatch(await scrape("hub"), /"[^"\n]*(watched|node-1)/);
  });

  it("export every metric that the dashboard, the alerts and the manual name, in a form that promtool accepts", async () => {
    const scrapes = [await scrape("hub"), await scrape("node-1")];
    for (const input of scrapes) execFileSync(await promtool(), ["check", "metrics"], { input, stdio: "pipe" });
    const exported = new Set(scrapes.join("").match(/(?<=^# TYPE )\w+/gm));
    for (const query of [...dashboardQueries, ...alerts.map(({ expr }) => expr)]) {
      const named = query.match(/\b(nodeward|process)_\w+/g).map((name) => name.replace(/_bucket$/, ""));
      for (const name of named) assert.ok(exported.has(name), `${name} is not exported`);
    }
    const documented = (await readFile("docs/monitoring.md", "utf8")).match(/(?<=^\| `)nodeward_\w+/gm);
    // The sandbox has no kubelet, so its agents run no CSI driver.
    const own = [...exported, "nodeward_csi_calls_total"].filter((name) => name.startsWith("nodeward_"));
    assert.deepEqual(documented.sort(), own.sort());
  });

  it("log the node, the object and an id for each reconcile", async () => {
    const [{ workNamespace }] = sandbox.nodes;
    const name = { name: "watched", namespace: workNamespace };
    await sandbox.client.patch(manifestWorks, name, { metadata: { finalizers: null } });
    await sandbox.client.delete(manifestWorks, name);
    await shows("hub", 'nodeward_hub_evictions{state="Counting"} 1');
    const missing = logOf("node-1").find(({ msg }) => msg === "work missing; eviction clock started");
    const reconciled = logOf("hub").filter(({ msg, queue }) => msg === "status written" && queue === "manifestworks");
    assert.deepEqual([missing.node, missing.queue], ["node-1", "works"]);
    assert.match(`${missing.object} ${missing.reconcileId}`, /watched [0-9a-f-]{36}$/);
    assert.deepEqual([reconciled[0].node, reconciled[0].object], ["node-1", `${workNamespace}/watched`]);
    assert.equal(new Set(reconciled.map(({ reconcileId }) => reconcileId)).size, reconciled.length);
  });

  it("have an agent ready once it has met the hub, and alive without one", async () => {
    const codes = () => Promise.all(["/healthz", "/readyz"].map(async (path) => (await get("node-1", path)).status));
    await sandbox.command("stop", "hub");
    await shows("node-1", "nodeward_agent_connected 0");
    assert.deepEqual(await codes(), [200, 200]);
    await sandbox.command("stop", "node-1");
    await sandbox.command("start", "node-1");
    await eventually(async () => assert.deepEqual(await codes(), [200, 503]));
    await sandbox.command("start", "hub");
    await eventually(async () => assert.deepEqual(await codes(), [200, 200]));
    assert.equal((await get("hub", "/readyz")).status, 200);
  });
});
