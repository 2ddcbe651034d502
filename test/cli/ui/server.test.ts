import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile, stat, writeFile } from "node:fs/promises";
import { request } from "node:http";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { WebSocket } from "ws";
import { silentScope } from "../../../cli/client.ts";
import { openBrowser } from "../../../cli/ui/browser.ts";
import { Pages } from "../../../cli/ui/live.ts";
import { serve } from "../../../cli/ui/server.ts";
import { scratchDirectory } from "../../support/clean-up.ts";
import { builtCommand } from "../../support/sandbox.ts";
import { eventually } from "../../support/wait.ts";

describe("the server of nodeward ui", () => {
  const scope = silentScope();
  const [sources, views, asked] = [{ version: "1" }, { a: 1, b: 1 }, []];
  const actions = { forecast: async (body) => asked.push(body), confirm: () => Promise.reject(new Error("too late")) };
  let url: URL;
  let options;

  before(async () => {
    const pages = new Pages(scope, sources, (name) => views[name] ?? assert.fail("no such view"));
    options = { port: 0, bundle: dirname(await builtCommand()), pages, actions };
    url = new URL(await serve(scope, options));
  });
  after(() => scope.close());

  async function ask(path: string, headers = {}, body?: string, at = url) {
    const sent = request(new URL(path, at), { method: body ? "POST" : "GET", headers }).end(body);
    const [response] = await once(sent, "response");
    return { code: response.statusCode, headers: response.headers, body: await text(response) };
  }
  const socketTo = (path: string, origin?: string) => new WebSocket(new URL(path, url), { origin });

  it("serves any address behind its token, under a policy that allows nothing from outside", async () => {
    assert.equal(url.hostname, "127.0.0.1");
    const { code, headers, body } = await ask("nodes/node-1?works.page=2");
    assert.deepEqual([code, body.includes(`src="${url.pathname}page.js"`)], [200, true]);
    assert.match(headers["content-security-policy"], /^default-src 'none'(; [a-z-]+ '(self|none)')+$/);
    assert.match((await ask("page.js")).headers["content-type"], /javascript/);
  });

  it("has a new token in each run, and gives nothing without it", async () => {
    const other = new URL(await serve(scope, options));
    assert.match(url.pathname, /^\/[\w-]{32}\/$/);
    for (const path of ["/", "/page.js", other.pathname, `${url.pathname.slice(0, -2)}/`])
      assert.equal((await ask(path)).code, 403, path);
    assert.equal((await ask("/forecast", { origin: url.origin }, "{}")).code, 403);
    assert.match((await once(socketTo("/live", url.origin), "error"))[0].message, /403/);
  });

  it("refuses another Host, and another or no Origin", async () => {
    assert.equal((await ask("", { host: `localhost:${url.port}` })).code, 200);
    for (const host of [`site.invalid:${url.port}`, "127.0.0.1:1"])
      assert.match((await ask("", { host })).body, /The Host must be/);
    for (const origin of ["http://site.invalid", "http://127.0.0.1:1", "null", undefined]) {
      assert.match((await ask("forecast", origin && { origin }, "{}")).body, /The Origin must be/);
      assert.match((await once(socketTo("live", origin), "error"))[0].message, /403/);
    }
    assert.deepEqual(asked, []);
  });

  it("passes an action on, names what is wrong with one, and takes none if it is read-only", async () => {
    const post = (path: string, body: string, at = url) => ask(path, { origin: at.origin }, body, at);
    assert.deepEqual([(await post("forecast", '{"a":1}')).code, asked], [200, [{ a: 1 }]]);
    assert.equal((await post("confirm", "{}")).body, "too late");
    assert.equal((await post("forecast", "{")).code, 400);
    assert.equal((await post("forecast", " ".repeat(20_000))).code, 413);
    const readOnly = new URL(await serve(scope, { ...options, actions: undefined }));
    assert.match((await post("confirm", "{}", readOnly)).body, /--read-only/);
  });

  it("pushes only the views that have changed", async () => {
    const socket = socketTo("live", url.origin);
    const pushes = [];
    socket.on("message", (data: Buffer) => pushes.push(JSON.parse(String(data))));
    await once(socket, "open");
    socket.send('["a", "b", "c"]');
    await eventually(() => assert.equal(pushes.length, 3));
    assert.deepEqual(pushes.splice(0).at(-1), { subscription: "c", error: "no such view" });
    [views.b, sources.version] = [2, "2"];
    await eventually(() => assert.deepEqual(pushes, [{ subscription: "b", value: 2 }]));
    socket.send("{}");
    assert.equal((await once(socket, "close"))[0], 1008);
  });

  it("names a port that is taken", async () => {
    await assert.rejects(serve(scope, { ...options, port: Number(url.port) }), /cannot serve on --port .*EADDRINUSE/);
  });

  it("keeps the token off the browser's command line", async () => {
    const dir = await scratchDirectory();
    await writeFile(join(dir, "xdg-open"), '#!/bin/sh\necho "$@" >"$PATH/args"\n', { mode: 0o755 });
    await openBrowser(scope, url.href, { PATH: dir, DISPLAY: "none" });
    const file = await eventually(async () => /^(\S+\.html)\n$/.exec(await readFile(join(dir, "args"), "utf8"))[1]);
    assert.ok((await readFile(file, "utf8")).includes(url.href));
    assert.equal((await stat(file)).mode & 0o77, 0);
  });
});
