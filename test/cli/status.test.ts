import assert from "node:assert/strict";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { parse } from "yaml";
import { annotations } from "../../api/names.ts";
import { manifestWorks, nodeAgents } from "../../api/resources.ts";
import { createAuthority } from "../../cli/sandbox/certificates.ts";
import { Daemon } from "../../cli/sandbox/daemon.ts";
import { run } from "../../cli/sandbox/run.ts";
import { atEnd, scratchDirectory } from "../support/clean-up.ts";
import { sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { builtCommand, nodeward as runCommand } from "../support/sandbox.ts";
import { configMapWork, evictionReport, scriptedAgent } from "../support/scripted-agent.ts";
import { accountAllowedTo } from "../support/status-caller.ts";
import { eventually } from "../support/wait.ts";

describe("the bundled hub's status", () => {
  let bundle, plane, dir, stopHub, address, agent, node, hubFlags;

  /** It runs in an empty home, so it can find no kubeconfig but the test's. */
  const nodeward = (args, { input = "", home = dir, env = {} } = {}) => runCommand(args, env, { input, home });
  const asAdmin = (args, options) => nodeward([...args, ...hubFlags, "--kubeconfig", plane.kubeconfig], options);
  const grpcurl = (flags, ...words) =>
    run(plane.programs.grpcurl, ["-cacert", plane.caFile, ...flags, address, ...words]);
  const withToken = (request) => ["-H", `authorization: Bearer ${plane.token}`, "-d", JSON.stringify(request)];
  const statusOfNode = async () => (await plane.client.get(nodeAgents, { name: node })).status;

  before(async () => {
    plane = await sharedControlPlane();
    dir = await scratchDirectory();
    bundle = await builtCommand();
    const { certFile, keyFile } = await plane.issueCertificate();
    const hub = new Daemon(dir, "hub");
    stopHub = atEnd(() => hub.kill());
    const flags = ["--kubeconfig", plane.kubeconfig, "--tls-cert-file", certFile, "--tls-key-file", keyFile];
    const brake = ["--eviction-brake-works=1", "--eviction-brake-percent=0"];
    await hub.start({ program: process.execPath, args: [bundle, "hub", "--listen=127.0.0.1:0", ...flags, ...brake] });
    address = `127.0.0.1:${await eventually(() => (/"port":(\d+)/.exec(hub.log()) ?? assert.fail(hub.log()))[1])}`;
    hubFlags = ["--hub-address", address, "--hub-ca-file", plane.caFile];
    agent = await scriptedAgent(plane, { address });
    node = agent.node;
    await plane.client.create(manifestWorks, configMapWork(node, "web"));
  });
  after(() => Promise.all([agent.stop(), stopHub()]));

  describe("with grpcurl", () => {
    it("lists and describes the services by reflection", async () => {
      assert.deepEqual((await grpcurl([], "list")).split("\n"), [
        "grpc.health.v1.Health",
        "nodeward.v1.StatusService",
        "",
      ]);
      assert.match(await grpcurl([], "describe", "nodeward.v1.ListRequest"), /string page_token = 3/);
    });

    it("answers health checks without a token", async () => {
      const check = () => grpcurl(["-d", '{"service":"nodeward.v1.StatusService"}'], "grpc.health.v1.Health/Check");
      await eventually(async () => assert.equal(JSON.parse(await check()).status, "SERVING"));
    });

    it("lists, gets and watches with a token", async () => {
      const call = async (method, request) =>
        JSON.parse(await grpcurl(withToken(request), `nodeward.v1.StatusService/${method}`));
      await eventually(async () =>
        assert.equal((await call("ListWorks", { node, page_size: 1 })).items[0].manifestCount, 1),
      );
      assert.equal((await call("GetAgent", { name: node })).connected, true);
      const watch = new Daemon(dir, "grpcurl");
      const stop = atEnd(() => watch.kill());
      const args = ["-cacert", plane.caFile, ...withToken({ node, kinds: ["Work"] }), address];
      await watch.start({ program: plane.programs.grpcurl, args: [...args, "nodeward.v1.StatusService/Watch"] });
      await eventually(() => assert.match(watch.log(), /"name": "web".*"completeKinds": \[\s*"Work"/s));
      await stop();
      await assert.rejects(grpcurl([], "nodeward.v1.StatusService/ListAgents"), /Unauthenticated/);
    });
  });

  describe("nodeward status", () => {
    it("prints tables in which objects' text cannot steer the terminal, and no warning", async () => {
      const { uid, revision } = await eventually(() => agent.latest("ManifestWork", "web") ?? assert.fail());
      const conditions = [{ type: "Applied", status: "False", reason: "Failed", message: "\x1b[2Jred\r\n\x9b\u202e" }];
      agent.call.write({ items: [{ kind: "ManifestWork", name: "web", uid, revision, conditions }] });
      const orphan = { vgName: "data", lvName: "left", sizeBytes: "4194304" };
      agent.call.write({ items: [{ kind: "OrphanVolume", name: "uuid", orphan }], completeKinds: ["OrphanVolume"] });
      await eventually(async () => {
        const { code, stdout, stderr } = await asAdmin(["status", "--node", node]);
        assert.deepEqual([code, stderr], [0, ""]);
        assert.match(stdout, new RegExp(`^Problems: 1 error, 1 warning\nLEVEL .*\nerror +work/${node}/web +Failed `));
        assert.match(stdout, new RegExp(`\nAgents: 1 .*\nNODE .*\n${node} +yes +scripted .* 1 orphan volume\n`));
        assert.match(stdout, / web +1 +False .*\\u\{1b\}\[2Jred.*\n\nVolumes: none/);
        assert.match(stdout, /^[\n -~]*$/);
      });
    });

    it("prints documents that read back as the objects' text, and exits with 2 for an error only if asked to", async () => {
      const [json, yaml] = await Promise.all(
        [
          ["-o", "json"],
          ["-oyaml", "--check"],
        ].map((flags) => asAdmin(["status", "--node", node, ...flags])),
      );
      assert.deepEqual([json.code, yaml.code, json.stderr + yaml.stderr], [0, 2, ""]);
      assert.match(json.stdout + yaml.stdout, /^[\n -~]*$/);
      const { problems, unknown, works, groups } = JSON.parse(json.stdout);
      assert.deepEqual(
        problems.map(({ object }) => object),
        [`work/${node}/web`, `node/${node}`],
      );
      assert.deepEqual([problems[0].message, unknown, groups], ["\x1b[2Jred\r\n\x9b\u202e", {}, []]);
      assert.deepEqual(parse(yaml.stdout).works, works);
    });

    it("keeps to the nodes with a label, and fails if there is none", async () => {
      await plane.createNode(node, { rack: node });
      await eventually(async () => {
        const { agents } = JSON.parse((await asAdmin(["status", "-l", `rack in (${node})`, "-o", "json"])).stdout);
        assert.deepEqual(
          agents.map(({ name }) => name),
          [node],
        );
      });
      const [none, bad] = await Promise.all(["rack=none", "a b\x9b"].map((each) => asAdmin(["status", "-l", each])));
      assert.deepEqual([none.code, bad.code, none.stdout], [1, 1, ""]);
      assert.match(none.stderr, /no node .* matches the filters/);
      assert.match(bad.stderr, /--selector.*is not like key=value/);
    });

    it("shows the filesystems of a bundled agent, which prints no warning either", async () => {
      const name = uniqueName("node");
      await plane.createNode(name);
      const tokenFile = await plane.writeFile(await plane.issueToken({ node: name, audience: "nodeward" }));
      const flags = ["--kubeconfig", plane.kubeconfig, "--node-name", name, "--hub-token-file", tokenFile];
      const real = new Daemon(dir, "agent");
      const stop = atEnd(() => real.kill());
      await real.start({ program: process.execPath, args: [bundle, "agent", "--storage=off", ...hubFlags, ...flags] });
      await eventually(async () => assert.ok((await plane.client.get(nodeAgents, { name })).status.filesystems));
      assert.match((await asAdmin(["status", "--node", name])).stdout, / \d+% \//);
      await stop();
      assert.doesNotMatch(real.log(), /Warning/);
    });

    it("fails for a node that has not enrolled", async () => {
      const { code, stdout, stderr } = await asAdmin(["status", "--node", "nosuch"]);
      assert.deepEqual([code, stdout], [1, ""]);
      assert.match(stderr, /no node named "nosuch"/);
    });

    it("finds a sandbox by --dir, or in the current directory", async () => {
      const cwd = await scratchDirectory();
      const sandbox = join(cwd, ".sandbox");
      await mkdir(sandbox);
      await writeFile(join(sandbox, ".nodeward-sandbox"), "");
      const content = { kubeconfig: plane.kubeconfig, hub: { address, caFile: plane.caFile } };
      await writeFile(join(sandbox, "sandbox.json"), JSON.stringify(content));
      assert.match((await nodeward(["status", "--dir", sandbox])).stdout, /^Agents: \d/m);
      assert.match((await nodeward(["status"], { home: cwd })).stdout, /^Agents: \d/m);
      assert.match((await nodeward(["status", "--context=prod"], { home: cwd })).stderr, /no kubeconfig at/);
    });

    it("takes the token from a context of the files in KUBECONFIG", async () => {
      const { users, contexts, clusters } = JSON.parse(await readFile(plane.kubeconfig, "utf8"));
      const files = await Promise.all(
        [{ users }, { contexts, clusters }].map((part) => plane.writeFile(JSON.stringify(part))),
      );
      const env = { KUBECONFIG: [join(dir, "absent"), ...files].join(":") };
      const inContext = (name) => nodeward(["status", ...hubFlags, "--context", name], { env });
      assert.match((await inContext(contexts[0].name)).stdout, /^Agents: \d/m);
      assert.match((await inContext("typo")).stderr, /has no context "typo"/);
    });

    it("prints what the caller may see, and fails naming the rest", async () => {
      const { token } = await accountAllowedTo(plane, { resources: ["nodeagents"], verbs: ["list"] });
      const tokenFile = await plane.writeFile(`${token}\n`);
      const { code, stdout, stderr } = await nodeward(["status", ...hubFlags, "--token-file", tokenFile]);
      assert.equal(code, 1);
      assert.match(stdout, /^Problems: .* in what could be read\n.*^Agents: \d.*^Works: unknown/ms);
      assert.match(stderr, /refused: \S+ may not list manifestworks/);
    });

    it("succeeds with the rights to agents, works and volumes alone, but cannot vouch for the fleet then", async () => {
      const resources = ["nodeagents", "manifestworks", "lvmlogicalvolumes"];
      const { token } = await accountAllowedTo(plane, { resources, verbs: ["list"] });
      const flags = ["status", ...hubFlags, "--token-file", await plane.writeFile(token)];
      const [plain, checked] = await Promise.all([nodeward([...flags, "-o", "json"]), nodeward([...flags, "--check"])]);
      assert.deepEqual([plain.code, plain.stderr, checked.code], [0, "", 1]);
      const { rollouts, unknown } = JSON.parse(plain.stdout);
      assert.equal(rollouts, null);
      assert.match(unknown.rollouts, /may not list noderollouts/);
    });

    it("fails with one line when the hub's certificate is from another authority", async () => {
      const { caFile } = await createAuthority(join(dir, "other-ca.crt"));
      const flags = ["--hub-address", address, "--hub-ca-file", caFile, "--kubeconfig", plane.kubeconfig];
      const { code, stderr } = await nodeward(["status", ...flags]);
      assert.equal(code, 1);
      assert.match(stderr, /^nodeward: the hub at \S+ is unavailable: .*(certificate|signature).*\n$/i);
    });
  });

  describe("nodeward evictions", () => {
    it("lists what is held, and releases it only after a yes", async () => {
      const items = [evictionReport("one", "2026-01-01T00:00:00Z"), evictionReport("two", "2026-01-02T00:00:00Z")];
      agent.call.write({ items, completeKinds: ["Eviction"] });
      await eventually(async () => assert.equal((await statusOfNode()).evictionCounts?.held, 2));
      const evictions = (args, input) => asAdmin(["evictions", ...args, "--node", node], { input });
      const confirmed = async () =>
        (await plane.client.get(nodeAgents, { name: node })).metadata.annotations?.[annotations.confirmEvictions];
      assert.match((await evictions(["list"])).stdout, /one +WorkMissing +now +objects +yes.*\n.* two /);

      const declined = await evictions(["confirm"], "");
      assert.match(declined.stdout, / one .*\n.* two .*\n.*\[y\/N\] $/);
      assert.deepEqual([declined.code, await confirmed(), agent.items("Eviction")], [1, undefined, []]);

      assert.equal((await evictions(["confirm"], "y\n")).code, 0);
      assert.equal(await confirmed(), "2026-01-02T00:00:00Z");
      await eventually(() => assert.equal(agent.latest("Eviction", "record-two").intent, "Delete"));

      // Those that were confirmed no longer count, so it takes two more to engage the brake again.
      const later = [evictionReport("three", "2026-01-03T00:00:00Z"), evictionReport("four", "2026-01-04T00:00:00Z")];
      agent.call.write({ items: later });
      await eventually(async () =>
        assert.equal((await statusOfNode()).evictionCounts.latestHeldStart, "2026-01-04T00:00:00Z"),
      );
      assert.match((await evictions(["confirm", "--yes"])).stdout, /: 2 confirmed\n$/);

      agent.call.write({
        items: ["one", "two", "three", "four"].map((work) => ({ ...evictionReport(work), gone: true })),
      });
      await eventually(async () => assert.equal((await statusOfNode()).evictionCounts.pending, 0));
      assert.equal((await evictions(["confirm"])).stdout, "The brake holds no eviction.\n");
      assert.match((await asAdmin(["evictions", "confirm", "--node", "typo"])).stderr, /no node named "typo"/);
    });

    it("fails with one line when the hub is down", async () => {
      await stopHub();
      const { code, stderr } = await asAdmin(["evictions", "list"]);
      assert.equal(code, 1);
      assert.match(stderr, /^nodeward: the hub at \S+ is unavailable: .*ECONNREFUSED.*\n$/);
    });
  });
});
