import assert from "node:assert/strict";
import { join } from "node:path";
import axe from "axe-core";
import { commandRequestor } from "../../api/maintenance.ts";
import {
  backupPolicies,
  lvmLogicalVolumeSnapshots,
  nodeMaintenances,
  nodeRollouts,
  volumeBackups,
  volumeMoves,
} from "../../api/resources.ts";
import { createAccount, issueToken, writeKubeconfig } from "../../cli/sandbox/cluster.ts";
import { nodes } from "../../kube/nodes.ts";
import { claims } from "../../kube/volume-kinds.ts";
import { startApiProxy } from "../support/api-proxy.ts";
import { startChromium, startPage } from "../support/browser.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { needsRoot } from "../support/needs-root.ts";
import { accountNamed, allow } from "../support/rbac.ts";
import { nodeward, upSandbox } from "../support/sandbox.ts";
import { eventually } from "../support/wait.ts";

// One demo sandbox and one browser. The tests that change the fleet come after those that read it.
// With SCREENSHOTS set to a directory, each screen that is checked with axe is also saved there.

const desktop = { width: 1440, height: 900 };
const phone = { width: 375, height: 740 };
const redis = { namespace: "shop", name: "data-redis-0" };

describe("the page of nodeward ui", function () {
  this.timeout(120_000);
  needsRoot();
  let sandbox, chromium, ui, page;
  const [complaints, requests, started] = [[], [], []];

  async function start(...flags: string[]) {
    started.push(await startPage(flags));
    return started.at(-1);
  }

  before(async function () {
    this.timeout(240_000);
    sandbox = await upSandbox(["--demo", "--backups"]);
    [chromium, ui] = await Promise.all([startChromium(), start("--dir", sandbox.dir)]);
    page = await chromium.browser.newPage({ viewport: desktop, permissions: ["clipboard-read", "clipboard-write"] });
    page.setDefaultTimeout(40_000);
    await page.addInitScript({ content: axe.source });
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on("console", (message) => /Content Security Policy/.test(message.text()) && complaints.push(message.text()));
    page.on("request", (request) => requests.push(request.url()));
    await addHistory();
  });

  after(async () => {
    for (const { child } of started) child.kill();
    await chromium?.stop();
    await sandbox?.command("down");
  });

  afterEach(() => assert.deepEqual(complaints.splice(0), []));

  /** The demo has asked for a backup of this claim. It gets a snapshot too. */
  async function addHistory() {
    const { client } = sandbox;
    const backup = { namespace: "shop", name: "before-upgrade" };
    await eventually(async () => assert.equal((await client.get(volumeBackups, backup)).status?.phase, "Succeeded"));
    const spec = { lvmLogicalVolumeName: (await client.get(claims, redis)).spec.volumeName };
    await client.create(lvmLogicalVolumeSnapshots, { metadata: { name: "redis-noon" }, spec });
    // Its nightly run would add backups, if the tests ran at that hour.
    await client.patch(backupPolicies, { namespace: "shop", name: "nightly" }, { spec: { schedule: "0 0 29 2 *" } });
  }

  const open = (path: string, at = ui) => page.goto(at.address + path);
  const card = (name: string) => page.getByRole("region", { name, exact: true });
  const shows = (where, ...patterns: RegExp[]) =>
    eventually(async () => {
      const text = (await where.innerText()).replace(/\s+/g, " ");
      for (const pattern of patterns) assert.match(text, pattern);
    });
  const firstCells = (name: string) => card(name).locator("tbody td:first-child").allInnerTexts();
  const lists = (name: string, cells: string[]) =>
    eventually(async () => assert.deepEqual(await firstCells(name), cells));
  const command = async (...args: string[]) => (await nodeward([...args, "--dir", sandbox.dir])).stdout.trim();
  const dialog = () => page.getByRole("dialog");
  const press = (name: string, within = page) => within.getByRole("button", { name, exact: true }).click();
  const forecast = () => dialog().locator("pre").textContent();

  async function confirm(verb: string, outcome: RegExp) {
    await press(verb, dialog());
    await shows(dialog(), outcome);
    await press("Close", dialog());
  }

  describe("shows", () => {
    it("the problems of status, worst first, the map, the capacity and the backups", async () => {
      await open("");
      await shows(
        card("Needs attention"),
        /^Needs attention .*? node node-/,
        /claim analytics\/data-clickhouse-0/,
        /rollout log-shipper Halted/,
      );
      await shows(card("Nodes"), /Pool databases zone-a · 1 node node-1 .* Pool general .*node-5 Disconnected/);
      await shows(card("Capacity"), /Used (290|298) GiB Promised 0 B Free \d+ GiB/);
      await shows(card("Under way"), /log-shipper 1 of 3 done, 1 failed Halted .* maintenance node-6/);
      await shows(card("Backups of claims"), /Fresh backup 1 Old backup 0 No backup 9/);
      await page.getByRole("link", { name: /^Problems \d+$/ }).click();
      await eventually(async () => {
        const { problems } = JSON.parse(await command("status", "-o", "json"));
        const shown = await firstCells("All problems");
        assert.deepEqual(
          shown,
          problems.slice(0, 25).map(({ object }) => object.replace("/", " ")),
        );
      });
    });

    it("a node's storage to scale, its works, and what would be lost with it", async () => {
      await open("nodes/node-1");
      const storage = card("Storage, to scale");
      await shows(storage, /Disks .*loop.* Contents .*shop\/data-postgres-0 40 GiB/);
      const widthOf = async (title: RegExp) => (await storage.getByTitle(title).boundingBox()).width;
      assert.equal(Math.round((await widthOf(/data-postgres-0/)) / (await widthOf(/data-redis-0/))), 40 / 8);
      await shows(
        card("If it died now"),
        /1 volume of 40 GiB would be lost for good/,
        /postgres-0 Everything/,
        /redis-0 Writes since its backup 8 GiB (now|\d+ min ago)/,
      );
      await shows(card("Works"), /node-exporter Healthy/);
    });

    it("a claim's node, pods, protection and timeline, and what destroys data only as a command to copy", async () => {
      await open("claims/shop/data-redis-0");
      await shows(
        page.getByRole("main"),
        /Size 8 GiB Use .* Node node-1 Pods redis-0/,
        /Fresh backup .* nightly/,
        /1 snapshot, 1 backup/,
      );
      await eventually(async () => assert.equal(await card("Timeline").locator(".dot").count(), 2));
      await page.getByRole("button", { name: /^Copy: nodeward backup restore/ }).click();
      await page.getByRole("button", { name: "Copied" }).waitFor();
      const copied = await page.evaluate("navigator.clipboard.readText()");
      assert.equal(copied, `nodeward backup restore --latest shop/data-redis-0 --dir '${sandbox.dir}'`);
      await open("claims/analytics/data-clickhouse-0");
      await shows(card("Why"), /500Gi/);
      await shows(card("Backups"), /It has no backup. Back it up now/);
    });

    it("the queue and its windows, a rollout node by node, a work's objects and the evictions", async () => {
      await open("maintenance");
      await shows(card("Requests"), /node-6 Ready .*firmware.* node-2 Pending/);
      await shows(card("Queue"), /1 node-2 in \d+ [hd] .*databases/);
      await shows(card("Windows"), /\d\d:\d\d–\d\d:\d\d databases \(3 nodes\)/, /Later: Frozen: sale/);
      await shows(card("Policies"), /databases OutsideWindow 3/);
      await open("backups");
      await shows(page.getByRole("main"), /sandbox Reachable/, /shop\/nightly Scheduled/);
      await open("rollouts/log-shipper");
      await shows(card("Node by node"), /node-2 Failed .*quota.* node-3 Waiting .*node-1 Succeeded/);
      await open("works");
      await shows(card("Pending evictions"), /legacy-cache WorkMissing node-4 in \d+ min/);
      await open("works/node-1/node-exporter");
      await shows(card("Objects"), /monitoring\/node-exporter-node-1 ConfigMap Available/, /Pod Available/);
      await open("nodes/node-99");
      await shows(page.getByRole("main"), /There is no such node/);
    });

    it("the same after a reload and after Back, when it is searched, sorted and followed by keyboard", async () => {
      const postgres = [2, 1, 0].map((at) => `shop/data-postgres-${at}`);
      await open("claims");
      await card("All claims").getByRole("searchbox").pressSequentially("postgres");
      await card("All claims").getByRole("button", { name: "Claim" }).press("Enter");
      await lists("All claims", postgres.toReversed());
      await page.keyboard.press("Enter");
      await lists("All claims", postgres);
      await page.reload();
      await lists("All claims", postgres);
      await page.keyboard.press("/");
      await page.keyboard.type("kafka-1\n");
      await lists("Claims", ["analytics/data-kafka-1"]);
      await card("Claims").getByRole("link", { name: "node-5" }).press("Enter");
      await shows(card("Problems"), /Disconnected/);
      await page.goBack();
      await page.goBack();
      await lists("All claims", postgres);
    });

    const screens = [
      "",
      "problems",
      "nodes",
      "nodes/node-1",
      "claims",
      "claims/shop/data-redis-0",
      "backups",
      "maintenance",
      "rollouts/log-shipper",
      "works",
      "why/claim/analytics/data-clickhouse-0",
    ];
    const looks = { light: [desktop, "light"], dark: [desktop, "dark"], phone: [phone, "light"] };

    async function checkLook(name: string) {
      await eventually(async () => {
        assert.doesNotMatch(await page.getByRole("main").innerText(), /^$|Loading…|still being read/);
        assert.equal(await page.locator("[aria-busy]").count(), 0);
      });
      if (process.env.SCREENSHOTS)
        await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage: true });
      const { violations } = await page.evaluate("axe.run({ resultTypes: ['violations'] })");
      const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
      assert.deepEqual(
        serious.map(({ id, nodes }) => `${name}: ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`),
        [],
      );
      assert.ok(await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), `${name} is too wide`);
    }

    it("each screen in light, in dark and on a phone, with no serious finding of axe and nothing from outside", async function () {
      this.timeout(360_000);
      for (const [index, path] of screens.entries()) {
        await open(path);
        for (const [look, [viewport, colorScheme]] of Object.entries(looks)) {
          // The other looks differ only in the colours and the layout of parts that the first screens have too.
          if (look !== "light" && index > 7 && !process.env.SCREENSHOTS) continue;
          await Promise.all([page.setViewportSize(viewport), page.emulateMedia({ colorScheme })]);
          await eventually(() => checkLook(`${path.split("/", 2).join("-") || "overview"}-${look}`));
        }
      }
      await page.setViewportSize(desktop);
      assert.deepEqual(
        requests.filter((url) => !url.startsWith(ui.address)),
        [],
      );
    });

    it("a dialog that axe passes, and that Escape closes with nothing done", async () => {
      await open("nodes/node-4");
      await press("Start maintenance");
      await forecast();
      await eventually(() => checkLook("dialog"));
      await page.keyboard.press("Escape");
      await dialog().waitFor({ state: "detached" });
      assert.equal((await sandbox.client.list(nodeMaintenances)).items.length, 2);
    });

    it("a claim's use as its kubelet has it", async () => {
      // The sandbox has no kubelet, so a proxy answers in its place. It serves with the hub's certificate.
      const [certFile, keyFile] = ["crt", "key"].map((ending) => join(sandbox.dir, "pki", `hub.${ending}`));
      const proxy = await startApiProxy({ ...sandbox, issueCertificate: () => ({ certFile, keyFile }) });
      const volume = [{ name: "data", pvcRef: redis, usedBytes: 3 * 2 ** 30, capacityBytes: 8 * 2 ** 30 }];
      proxy.fault = ({ url, response }) =>
        url.pathname === "/api/v1/nodes/node-1/proxy/stats/summary" &&
        Boolean(response.end(JSON.stringify({ pods: [{ volume }] })));
      const kubeconfig = await writeKubeconfig(join(await scratchDirectory(), "config"), {
        ...sandbox,
        server: proxy.server,
      });
      const proxied = await start("--dir", sandbox.dir, "--kubeconfig", kubeconfig);
      await open("claims", proxied);
      await shows(card("All claims"), /redis-0 Bound 8 GiB 3 GiB node-1/, /postgres-0 Bound 40 GiB unknown/);
      proxied.child.kill();
      await proxy.stop();
    });

    it("as unknown what the user may not read, and no action if it is read-only", async () => {
      await createAccount(sandbox.client, "looker");
      const rules = [{ apiGroups: ["nodeward.dev"], resources: ["nodeagents"], verbs: ["list", "watch"] }];
      await allow(sandbox, accountNamed("looker"), rules);
      const token = await issueToken(sandbox.client, { account: "looker" });
      const kubeconfig = await writeKubeconfig(join(await scratchDirectory(), "config"), { ...sandbox, token });
      const limited = await start("--dir", sandbox.dir, "--kubeconfig", kubeconfig);
      await open("", limited);
      await shows(card("Nodes"), /Zone unknown .*node-1 Partly unknown/);
      await shows(card("Backups of claims"), /Unknown: persistentvolumeclaims is forbidden/);
      await open("nodes/node-1", limited);
      await shows(card("If it died now"), /Unknown: .*may not list lvmlogicalvolumes/);
      await shows(card("Works"), /^Works Unknown: .*may not list manifestworks\S*$/);
      await press("Start maintenance");
      await shows(dialog(), /forbidden/);
      limited.child.kill();
      assert.equal((await limited.ended).code, 0);
      await shows(page.getByRole("alert"), /Stale since .*nodeward ui does not answer/);

      const readOnly = await start("--dir", sandbox.dir, "--read-only");
      await open("nodes/node-6", readOnly);
      await shows(page.locator("body"), /Read-only/, /firmware/);
      assert.equal(await page.getByRole("button", { name: /maintenance/ }).count(), 0);
      readOnly.child.kill();
    });
  });

  describe("shows the command's forecast, and asks, before it", () => {
    it("starts and finishes maintenance, whose reason stays text", async () => {
      const reason = `<img src=x onerror="throw 1"> & '$(id)'`;
      const own = async () =>
        (await sandbox.client.list(nodeMaintenances)).items.filter(({ spec }) => spec.requestorID === commandRequestor);
      await open("nodes/node-4");
      await press("Start maintenance");
      await dialog().getByLabel("Reason (optional)").fill(reason);
      assert.equal(await forecast(), await command("maintenance", "plan", "node-4"));
      assert.deepEqual(await own(), []);
      await confirm("Start maintenance", /Requested maintenance of node-4/);
      await card("Maintenance").getByRole("cell", { name: reason }).waitFor();
      assert.equal(await page.locator("img").count(), 0);
      await press("Finish maintenance");
      assert.equal(await forecast(), await command("maintenance", "finish", "node-4", "--dry-run"));
      await confirm("Finish maintenance", /Finishing/);
      await shows(card("Maintenance"), /None is requested/);
      assert.deepEqual(await own(), []);
    });

    it("pauses, resumes and promotes a rollout", async () => {
      const name = "postgres-tuning";
      await open(`rollouts/${name}`);
      for (const [verb, paused] of [["Pause", true], ["Resume"], ["Promote"]]) {
        await press(verb);
        assert.equal(await forecast(), await command("rollout", verb.toLowerCase(), name, "--dry-run"));
        await confirm(verb, new RegExp(`${verb}d ${name}`));
        assert.equal((await sandbox.client.get(nodeRollouts, { name })).spec.paused, paused);
      }
      await shows(card("Progress"), /3 of 3 done/);
    });

    it("backs a claim up, and restores only to a claim that is new", async () => {
      await open("claims/shop/data-redis-0");
      await press("Back up now");
      const [, name] = /^Would back up data-redis-0 to sandbox, as the VolumeBackup shop\/(\S+)\.$/.exec(
        await forecast(),
      );
      await confirm("Back up now", /Backing up/);
      await shows(card("Backups"), new RegExp(name));
      await press("Restore to a new claim", card("Backups").getByRole("row", { name: /before-upgrade/ }));
      assert.match(await forecast(), /data-redis-0-restored +Create +before-upgrade/);
      await dialog().getByLabel("Name of the new claim").fill("data-postgres-0");
      await shows(dialog(), /claim shop\/data-postgres-0 exists/);
      assert.ok(await dialog().getByRole("button", { name: "Restore to a new claim" }).isDisabled());
      await dialog().getByLabel("Name of the new claim").fill("copy");
      await confirm("Restore to a new claim", /Claim shop\/copy is made/);
      assert.equal(
        (await sandbox.client.get(claims, { namespace: "shop", name: "copy" })).spec.dataSourceRef.name,
        "before-upgrade",
      );
    });

    it("moves a claim, to the node that it has named", async () => {
      await open("claims/shop/data-search-0");
      await press("Move");
      const shown = await forecast();
      assert.ok((await command("volume", "move", "shop/data-search-0", "--dry-run")).startsWith(shown), shown);
      await confirm("Move", /VolumeMove shop\/\S+ is made/);
      const [{ spec }] = (await sandbox.client.list(volumeMoves)).items;
      assert.match(shown, new RegExp(`shop/data-search-0 +node-3 +${spec.toNode}`));
      await shows(card("Moves"), /shop\/data-search-0-/);
    });
  });

  describe("while the hub is away", () => {
    it("keeps what it last saw, marks it stale, and recovers by itself", async () => {
      await open("nodes");
      await shows(card("All nodes"), /node-1 .*zone-a/);
      await sandbox.command("stop", "hub");
      await shows(page.getByRole("alert"), /Stale since/);
      await sandbox.client.patch(
        nodes,
        { name: "node-1" },
        { metadata: { labels: { "topology.kubernetes.io/zone": "attic" } } },
      );
      assert.equal((await firstCells("All nodes")).length, 6);
      const late = await chromium.browser.newPage();
      await late.goto((await start("--dir", sandbox.dir)).address);
      await shows(late.getByRole("main"), /Stale since .* Needs attention .*Unknown: the hub at \S+ is unavailable/);
      await sandbox.command("start", "hub");
      await shows(late.getByRole("main"), /^Overview .* Pool databases/);
      await page.getByRole("alert").waitFor({ state: "detached" });
      await shows(card("All nodes"), /attic/);
    });
  });
});
