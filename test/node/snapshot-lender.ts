// Runs in a guest: the agent's storage with no hub, which calls each function that the test sends it.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { runInThisContext } from "node:vm";
import { startStorage } from "../../agent/storage/storage.ts";
import { HubLink } from "../../agent/stream/stream.ts";
import { systemClock } from "../../kube/clock.ts";
import { createLogger } from "../../kube/log.ts";
import { Scope } from "../../kube/scope.ts";

const scope = new Scope(createLogger("debug", process.stdout), systemClock);
const context = { scope, link: new HubLink(scope), nodeName: "here" };
const volumes = startStorage(context, { storageEnv: process.env, lvmTimeoutMs: 240_000 });
const sh = async (script) => (await promisify(execFile)("bash", ["-euo", "pipefail", "-c", script])).stdout.trim();
const tools = { scope, volumes, sh, assert };
// What the test's compiler wraps named functions in.
globalThis.__name = (value) => value;

const socket = connect({ port: Number(process.argv[2]), host: "127.0.0.1", noDelay: true });
async function call(line: string) {
  const [source, argument] = JSON.parse(line);
  const answer = await runInThisContext(`(${source})`)(tools, argument).then(
    (value) => ({ value }),
    (error) => ({ error: { reason: error.reason, message: error.message } }),
  );
  scope.log.info(answer, "answering");
  socket.write(`${JSON.stringify(answer)}\n`);
}
createInterface(socket).on("line", (line) => void call(line));
