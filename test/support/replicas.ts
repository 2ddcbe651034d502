import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { createInterface } from "node:readline";
import { hubNames } from "../../api/hub-names.ts";
import { tokenAudience } from "../../api/names.ts";
import { configMaps, endpointSlices } from "../../kube/built-in.ts";
import { OneObject } from "../../kube/one-object.ts";
import { atEnd } from "./clean-up.ts";
import { hubAccount, systemNamespace, type TestControlPlane } from "./control-plane.ts";
import { loggedScope } from "./rig.ts";
import { builtCommand } from "./sandbox.ts";
import { eventually } from "./wait.ts";

export const own = (name: string) => ({ name, namespace: systemNamespace });

/** The bundled hub or agent as a process, whose log lines are kept, parsed, in `logs`. */
async function runProgram(args: string[]) {
  const child = spawn(process.execPath, [await builtCommand(), ...args], { stdio: ["ignore", "pipe", "pipe"] });
  const logs = [];
  let stderr = "";
  createInterface(child.stdout).on("line", (line) => {
    logs.push(JSON.parse(line));
    if (process.env.TEST_LOG) console.error(child.pid, line);
  });
  child.stderr.on("data", (chunk) => {
    stderr += chunk;
  });
  const exited = once(child, "close").then(([code, signal]) => ({ code, signal, stderr }));
  const logged = (msg: string) => logs.filter((line) => line.msg === msg);
  /** Waits for the line's `count`th appearance, and gives it. */
  const says = (msg: string, count = 1) =>
    eventually(() => logged(msg)[count - 1] ?? assert.fail(`no "${msg}" in ${JSON.stringify(logs)} ${stderr}`));
  const stop = (signal: NodeJS.Signals) => {
    child.kill(signal);
    return exited;
  };
  atEnd(() => stop("SIGKILL"));
  const get = async (path: string) =>
    fetch(`http://127.0.0.1:${(await says("serving probes and metrics")).port}${path}`);
  return { child, logs, logged, says, stop, get };
}

/** A replica with the chart's flags. Its address is only ever written down: the Service below goes by the port. */
export async function runReplica(plane: TestControlPlane, name: string, flags: string[] = [], server = plane.server) {
  const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), server);
  const hub = await runProgram([
    "hub",
    "--kubeconfig",
    kubeconfig,
    "--pod-name",
    name,
    "--leader-elect",
    "--advertise-address=192.0.2.1",
    "--listen=127.0.0.1:0",
    "--http-listen=127.0.0.1:0",
    ...flags,
  ]);
  return { ...hub, name, port: (await hub.says("standing by")).port as number };
}

export async function publishedCa(plane: TestControlPlane): Promise<string> {
  return eventually(async () => (await plane.client.get(configMaps, own(hubNames.caConfigMap))).data["ca.crt"]);
}

export async function runAgentProgram(plane: TestControlPlane, node: string, hubAddress: string) {
  await plane.createNode(node);
  return runProgram([
    "agent",
    "--node-name",
    node,
    "--hub-address",
    hubAddress,
    "--storage=off",
    "--filesystem-interval=off",
    "--kubeconfig",
    await plane.kubeconfigFor(await plane.issueToken({ node })),
    "--hub-ca-file",
    await plane.writeFile(await publishedCa(plane)),
    "--hub-token-file",
    await plane.writeFile(await plane.issueToken({ node, audience: tokenAudience })),
  ]);
}

/**
 * Does for the hub's Service what kube-proxy does: new connections go where the EndpointSlice pointed `lagMs` ago, and
 * open ones stay where they are. With `silent`, a hub that is gone closes nothing, as when its node loses power.
 */
export async function startService(plane: TestControlPlane, lagMs = 0) {
  const { scope, stop } = loggedScope("service");
  const slice = new OneObject(scope, plane.client, { resource: endpointSlices, ...own(hubNames.service) });
  let port: number | undefined;
  slice.informer.onChange(() => {
    const next = slice.current?.ports[0].port;
    scope.spawn("sync", async () => {
      await scope.sleep(lagMs);
      port = next;
    });
  });
  const sockets = new Set<Socket>();
  const server = createServer({ noDelay: true }, (caller) => {
    sockets.add(caller.on("error", () => {}));
    if (port === undefined) return void caller.resetAndDestroy();
    const hub = connect({ port, host: "127.0.0.1", noDelay: true }).on("error", () => {});
    caller.pipe(hub).pipe(caller, { end: false });
    caller.on("close", () => hub.destroy());
    hub.on("close", () => service.silent || caller.destroy());
  });
  scope.defer(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const service = { address: `127.0.0.1:${(server.address() as AddressInfo).port}`, silent: false, stop };
  return service;
}
