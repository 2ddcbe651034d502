import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { promisify } from "node:util";
import { Server, ServerCredentials, status } from "@grpc/grpc-js";
import { shellWord } from "../../../api/printable.ts";
import { manifestWorks } from "../../../api/resources.ts";
import { silentScope } from "../../../cli/client.ts";
import { allKinds } from "../../../cli/status/fleet.ts";
import { LiveFleet } from "../../../cli/status/watch.ts";
import { nodes } from "../../../kube/nodes.ts";
import { loadStatusService } from "../../../proto/load.ts";
import { listMethodOf } from "../../../proto/status-service.ts";
import { atEnd } from "../../support/clean-up.ts";
import { sharedControlPlane } from "../../support/control-plane.ts";
import { runHub } from "../../support/rig.ts";
import { builtCommand } from "../../support/sandbox.ts";
import { configMapWork, scriptedAgent } from "../../support/scripted-agent.ts";
import { eventually } from "../../support/wait.ts";

describe("nodeward status --watch", () => {
  let plane, hub, agent;

  async function commandLine(...flags) {
    const connection = ["--hub-address", hub.address, "--hub-ca-file", plane.caFile, "--kubeconfig", plane.kubeconfig];
    return [process.execPath, await builtCommand(), "status", "-w", "--node", agent.node, ...connection, ...flags];
  }
  const watching = async (...flags) => launch(await commandLine(...flags));

  function launch([program, ...args], env = process.env) {
    const child = spawn(program, args, { env });
    const watcher = { child, output: "", ended: once(child, "close") };
    atEnd(() => child.kill("SIGKILL"));
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (watcher.output += text));
    return watcher;
  }

  before(async () => {
    plane = await sharedControlPlane();
    hub = await runHub(plane);
    agent = await scriptedAgent(plane, hub);
    await builtCommand();
  });
  after(() => Promise.all([agent.stop(), hub.stop()]));

  it("draws over a terminal, within its rows and columns, and ends at Ctrl-C", async () => {
    const shell = `stty rows 9 cols 36; exec ${(await commandLine()).map(shellWord).join(" ")}`;
    const terminal = launch(["script", "-qec", shell, "/dev/null"], { ...process.env, TERM: "xterm", NO_COLOR: "1" });
    const shows = (text: RegExp) =>
      eventually(() => {
        const frames = terminal.output.replaceAll("\x1b[", "<").split("<H");
        assert.match(frames.at(-1), /^<\?7l(<K[^<\r]{0,36}\r\n){8}<\?7h<J$/);
        assert.match(frames.at(-1), text);
        assert.equal(frames[0], "");
      });
    await shows(/Agents: 1 \(1 connected\)/);
    await plane.client.patch(nodes, { name: agent.node }, { spec: { unschedulable: true } });
    await shows(/Agents: 1 \(1 connected, 1 cordoned\)/);
    terminal.child.stdin.write("\x03");
    assert.deepEqual(await terminal.ended, [0, null]);
  });

  it("follows changes, says so while the hub is away, and ends well when interrupted or no longer read", async () => {
    const [json, text] = [await watching("-o", "json"), await watching()];
    const latest = () => JSON.parse(json.output.trimEnd().split("\n").at(-1));
    const hasWorks = (...names) =>
      eventually(() =>
        assert.deepEqual(
          latest().works.map(({ name }) => name),
          names,
        ),
      );
    await hasWorks();
    await plane.client.create(manifestWorks, configMapWork(agent.node, "first"));
    await hasWorks("first");
    await eventually(() => assert.match(text.output, /^As of .*Works: 1\n/s));

    await hub.stop();
    await eventually(() => assert.ok(latest().outOfDateSince));
    await hasWorks("first");
    await eventually(() => assert.match(text.output, /\nOUT OF DATE since \S+, trying again: the hub at/));
    text.child.stdout.destroy();
    await plane.client.patch(
      manifestWorks,
      { namespace: agent.node, name: "first" },
      { metadata: { finalizers: null } },
    );
    await plane.client.delete(manifestWorks, { namespace: agent.node, name: "first" });
    await hub.restart();
    await hasWorks();
    assert.deepEqual([latest().outOfDateSince, latest().problems[0].reason], [undefined, "Disconnected"]);

    json.child.kill("SIGINT");
    assert.deepEqual(
      [await json.ended, await text.ended],
      [
        [0, null],
        [0, null],
      ],
    );
  });

  it("takes up a kind that the hub could not serve at first", async () => {
    const { certFile, keyFile } = await plane.issueCertificate();
    const [ca, cert_chain, private_key] = await Promise.all(
      [plane.caFile, certFile, keyFile].map((file) => readFile(file)),
    );
    const [server, scope] = [new Server(), silentScope()];
    let isListed = false;
    const listOf = (kind) => (_, respond) =>
      kind === "Work" && !isListed ? respond({ code: status.UNAVAILABLE, details: "listing" }) : respond(null, {});
    server.addService(loadStatusService(), {
      ...Object.fromEntries(allKinds.map((kind) => [listMethodOf(kind), listOf(kind)])),
      Watch: (call) => call.write({ completeKinds: call.request.kinds }),
    });
    const credentials = ServerCredentials.createSsl(null, [{ cert_chain, private_key }]);
    const port = await promisify(server.bindAsync.bind(server))("127.0.0.1:0", credentials);
    const live = new LiveFleet(scope);
    live.follow({ hub: async () => ({ address: `127.0.0.1:${port}`, ca }) }).catch(() => {});
    try {
      await eventually(() => assert.deepEqual(Object.keys(live.fleet.gaps), ["Work"]));
      isListed = true;
      await eventually(() => assert.deepEqual([live.fleet.gaps, live.lost], [{}, undefined]));
    } finally {
      await scope.close();
      server.forceShutdown();
    }
  });

  it("fails at once if the hub is away at the start", async () => {
    await hub.stop();
    const watcher = await watching();
    assert.deepEqual(await watcher.ended, [1, null]);
    assert.match(watcher.output, /^nodeward: the hub at \S+ is unavailable: .*\n$/);
  });
});
