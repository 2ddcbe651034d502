import { randomBytes, timingSafeEqual } from "node:crypto";
import { readdir, readFile } from "node:fs/promises";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { extname, join } from "node:path";
import { json } from "node:stream/consumers";
import { WebSocketServer } from "ws";
import { listenOn } from "../../kube/listen.ts";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import type { Actions } from "./actions.ts";
import type { Pages } from "./live.ts";

// The token is the first part of every path. A cookie would also be sent to every other port of this machine.

interface Served {
  port: number;
  /** The directory with the built page. */
  bundle: string;
  pages: Pick<Pages, "add">;
  /** Absent for --read-only. */
  actions?: Pick<Actions, "forecast" | "confirm">;
}

interface Answer {
  code: number;
  type: string;
  body: string | Buffer;
}

const maxBodyBytes = 16 * 1024;
const assetTypes: Record<string, string> = {
  ".js": "text/javascript",
  ".css": "text/css",
  ".svg": "image/svg+xml",
  ".woff2": "font/woff2",
};

const headers = {
  "content-security-policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  "cache-control": "no-store",
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
  "referrer-policy": "same-origin",
  "x-content-type-options": "nosniff",
};

function documentFor(token: string): string {
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Nodeward</title>
<link rel="icon" href="/${token}/page-icon.svg">
<link rel="stylesheet" href="/${token}/page-style.css">
<script type="module" src="/${token}/page.js"></script>
<body><noscript>This page needs JavaScript.</noscript></body>
</html>`;
}

function refusal(code: number, body: string): Answer {
  return { code, type: "text/plain", body };
}

/** Why a request is not the page's own, if it is not. */
function foreignness({ headers: { host = "", origin, upgrade }, method, socket }: IncomingMessage): Answer | undefined {
  // A name that another's DNS has pointed at this machine would make that site the page's own origin.
  const hosts = ["127.0.0.1", "localhost"].map((name) => new URL(`http://${name}:${socket.localPort}`).host);
  if (!hosts.includes(host)) return refusal(403, `The Host must be ${hosts.join(" or ")}.`);
  // A browser leaves it out only where it merely navigates or loads.
  const mayLackOrigin = method === "GET" && upgrade === undefined && origin === undefined;
  return mayLackOrigin || origin === `http://${host}` ? undefined : refusal(403, `The Origin must be http://${host}.`);
}

/** The path behind the token, or why the request is turned away. */
function admit(request: IncomingMessage, token: string): string | Answer {
  const { url = "" } = request;
  const refused = foreignness(request);
  if (refused) return refused;
  const [, first = "", ...rest] = url.replace(/\?.*/s, "").split("/");
  const [given, wanted] = [Buffer.from(first), Buffer.from(token)];
  if (given.length === wanted.length && timingSafeEqual(given, wanted)) return rest.join("/");
  return refusal(403, "The address lacks the token of this run. Open the one that nodeward ui printed.");
}

async function act(request: IncomingMessage, path: string, actions: Served["actions"]): Promise<Answer> {
  if (path !== "forecast" && path !== "confirm") return refusal(404, "There is no such action.");
  if (!actions) return refusal(403, "nodeward ui runs with --read-only.");
  if (!(Number(request.headers["content-length"]) <= maxBodyBytes))
    return refusal(413, `The body needs a Content-Length of at most ${maxBodyBytes}.`);
  try {
    return { code: 200, type: "application/json", body: JSON.stringify(await actions[path](await json(request))) };
  } catch (error) {
    return refusal(400, messageOf(error));
  }
}

async function readAssets(bundle: string): Promise<Map<string, Answer>> {
  const assets = new Map<string, Answer>();
  for (const name of await readdir(bundle)) {
    const type = /^page[.-]/.test(name) && assetTypes[extname(name)];
    if (type) assets.set(name, { code: 200, type, body: await readFile(join(bundle, name)) });
  }
  return assets;
}

function send(response: ServerResponse, { code, type, body }: Answer): void {
  response.writeHead(code, { ...headers, "content-type": `${type}; charset=utf-8` }).end(body);
}

/** Gives the page's address. */
export async function serve(scope: Scope, { port, bundle, pages, actions }: Served): Promise<string> {
  const token = randomBytes(24).toString("base64url");
  const assets = await readAssets(bundle);

  async function answer(request: IncomingMessage): Promise<Answer> {
    const path = admit(request, token);
    if (typeof path !== "string") return path;
    if (request.method === "POST") return act(request, path, actions);
    if (request.method !== "GET") return refusal(405, "Only GET and POST are served.");
    return assets.get(path) ?? { code: 200, type: "text/html", body: documentFor(token) };
  }

  const server = createServer((request, response) => void answer(request).then((each) => send(response, each)));
  const sockets = new WebSocketServer({ noServer: true, maxPayload: maxBodyBytes });
  server.on("upgrade", (request, socket, head) => {
    socket.on("error", () => socket.destroy());
    if (admit(request, token) !== "live") socket.end("HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n");
    else sockets.handleUpgrade(request, socket, head, (page) => pages.add(page));
  });
  const bound = await listenOn(server, "--port", `127.0.0.1:${port}`, scope.log);
  scope.defer(() => {
    for (const page of sockets.clients) page.terminate();
    server.close().closeAllConnections();
  });
  return `http://127.0.0.1:${bound}/${token}/`;
}
