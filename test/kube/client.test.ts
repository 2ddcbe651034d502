import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { basename } from "node:path";
import { integerOf, integerValue } from "../../api/json.ts";
import { resourceOf } from "../../api/object.ts";
import { manifestWorks } from "../../api/resources.ts";
import { retryOnConflict } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import { KubeClient } from "../../kube/client.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { sharedControlPlane } from "../support/control-plane.ts";
import { configMaps, proxiedClient } from "../support/proxied-client.ts";
import { eventually } from "../support/wait.ts";

describe("KubeClient", () => {
  let plane, rig, client, proxy, namespace;
  const ping = (through = client) => through.get(namespaces, { name: "default" });
  const answer =
    (code, headers, status = {}) =>
    ({ response }) => {
      response.writeHead(code, headers).end(JSON.stringify(status));
      return true;
    };

  before(async () => {
    plane = await sharedControlPlane();
  });
  beforeEach(async () => {
    rig = await proxiedClient(plane);
    ({ client, proxy, namespace } = rig);
  });
  afterEach(() => rig.stop());

  it("keeps its connection, and replaces one that was closed under it", async () => {
    for (let count = 0; count < 10; count++) await ping();
    assert.equal(new Set(proxy.calls.map(({ incoming }) => incoming.socket)).size, 1);
    proxy.cutConnections();
    assert.ok(await ping());
  });

  it("retries a write that met a changed object, so many times and no more, and no other failure", async () => {
    const metadata = { name: "contended", namespace };
    const first = await plane.client.create(configMaps, { metadata });
    await plane.client.patch(configMaps, metadata, { data: { theirs: "1" } });
    const write = (seen, data) => client.patchSeen(configMaps, seen, { data });
    const written = await retryOnConflict(async (isRetry) =>
      write(isRetry ? await client.get(configMaps, metadata) : first, { ours: "2" }),
    );
    assert.deepEqual(written.data, { theirs: "1", ours: "2" });

    for (const [seen, data, code, requests] of [
      [first, { ours: "3" }, 409, 3],
      [written, { "not a key": "3" }, 422, 1],
    ]) {
      const before = proxy.calls.length;
      await assert.rejects(
        retryOnConflict(() => write(seen, data), { attempts: 3 }),
        { code },
      );
      assert.equal(proxy.calls.length - before, requests);
    }
  });

  it("tells the API server's warnings, also of a dry run", async () => {
    const warnings = [];
    const object = { metadata: { name: "warned", namespace }, 'gr"ün': 1, other: 2 };
    await plane.client.create(configMaps, object, { dryRun: true, onWarning: (text) => warnings.push(text) });
    assert.deepEqual(warnings, ['unknown field "gr\\"ün"', 'unknown field "other"']);
    assert.equal(await client.get(configMaps, object.metadata), undefined);
  });

  it("gives up at the deadline, also in the middle of a body", async () => {
    for (const stall of [() => {}, (response) => response.writeHead(200).write("{")]) {
      const stalled = new Promise((resolve) => {
        proxy.fault = ({ response }) => {
          resolve(stall(response));
          return true;
        };
      });
      const request = ping();
      await stalled;
      rig.clock.skip(30_000);
      await assert.rejects(request, /no answer within 30000 ms/);
    }
  });

  it("waits as long as Retry-After says", async () => {
    const times = [];
    proxy.fault = (call) => times.push(rig.clock.elapsed()) === 1 && answer(429, { "retry-after": "5" })(call);
    const request = ping();
    await eventually(() => {
      if (times.length === 1) rig.clock.skip(250);
      assert.equal(times.length, 2);
    });
    assert.ok(await request);
    assert.ok(times[1] - times[0] >= 5000);
  });

  it("does not retry a verdict, nor throttling for ever", async () => {
    proxy.fault = answer(429, { "retry-after": "0" }, { details: { causes: [{ reason: "DisruptionBudget" }] } });
    await assert.rejects(ping(), { code: 429, causes: [{ reason: "DisruptionBudget" }] });
    assert.equal(proxy.calls.length, 1);
    proxy.fault = answer(429, { "retry-after": "0" });
    await assert.rejects(ping(), { code: 429 });
    assert.equal(proxy.calls.length, 9);
  });

  it("reads a kubeconfig's tokenFile again after a 401, and after a minute", async () => {
    const tokenFile = await plane.writeFile("revoked\n");
    const config = JSON.parse(await readFile(await plane.kubeconfigFor("", proxy.server), "utf8"));
    config.users[0].user = { tokenFile: basename(tokenFile) };
    const own = KubeClient.open(rig.scope, loadCredentials(await plane.writeFile(JSON.stringify(config))), "test");
    await assert.rejects(ping(own), { code: 401 });
    await writeFile(tokenFile, `${plane.token}\n`);
    assert.ok(await ping(own));
    const rotated = await plane.issueToken({});
    await writeFile(tokenFile, rotated);
    rig.clock.skip(60_000);
    await ping(own);
    assert.equal(proxy.calls.at(-1).incoming.headers.authorization, `Bearer ${rotated}`);
  });

  it("ends calls with their scope, and sends none after it", async () => {
    const scope = rig.scope.child();
    const nested = client.within(scope);
    proxy.fault = () => {
      scope.abort();
      return true;
    };
    await assert.rejects(ping(nested), { name: "AbortError" });
    await assert.rejects(nested.create(configMaps, { metadata: { name: "late", namespace } }), { name: "AbortError" });
    assert.equal(proxy.calls.length, 1);
  });

  it("keeps odd names inside their segment of the path", async () => {
    const roles = resourceOf({ apiVersion: "rbac.authorization.k8s.io/v1", kind: "Role" });
    for (const name of ["myRole", "a b?watch=1#c", "system:ü&"]) {
      await client.apply(roles, { metadata: { name, namespace } }, { fieldManager: "test" });
      assert.equal((await client.get(roles, { name, namespace })).metadata.name, name);
    }
    for (const name of ["", ".", "..", "../../secrets", "myRole/status"])
      await assert.rejects(client.delete(roles, { name, namespace }), RangeError);
    assert.equal((await client.list(roles, { namespace })).items.length, 3);
  });

  it("keeps every field, and every digit of a large integer", async () => {
    const policies = resourceOf({ apiVersion: "networking.k8s.io/v1", kind: "NetworkPolicy" });
    const ingress = [{ from: [{ podSelector: { matchLabels: { app: "web" } } }] }];
    const metadata = { name: "whole", namespace };
    assert.deepEqual((await client.create(policies, { metadata, spec: { ingress } })).spec.ingress, ingress);
    const manifests = [{ apiVersion: "v1", kind: "Big", metadata, value: integerValue("9007199254740993") }];
    await client.create(manifestWorks, { metadata, spec: { workload: { manifests } } });
    const [listed] = (await client.list(manifestWorks, { namespace })).items;
    assert.equal(integerOf(listed.spec.workload.manifests[0].value), 9007199254740993n);
    const path = `/apis/work.open-cluster-management.io/v1/namespaces/${namespace}/manifestworks/whole`;
    assert.match(await plane.kubectl("get", "--raw", path), /"value":9007199254740993\b/);
  });

  it("neither patches nor deletes an object that has replaced the one it saw", async () => {
    const metadata = { name: "replaced", namespace };
    const seen = await client.create(configMaps, { metadata });
    await client.delete(configMaps, seen.metadata);
    await client.create(configMaps, { metadata });
    await assert.rejects(client.patchSeen(configMaps, seen, { metadata: { labels: { a: "b" } } }), { code: 409 });
    await assert.rejects(client.delete(configMaps, seen.metadata), { code: 409 });
  });

  it("logs nothing of a Secret that the API server's error quotes", async () => {
    const secret = { metadata: { name: "bad", namespace }, stringData: { password: ["hunter2"] } };
    const secrets = resourceOf({ apiVersion: "v1", kind: "Secret" });
    const err = await client.apply(secrets, secret, { fieldManager: "test" }).catch((error) => error);
    assert.match(err.message, /hunter2/);
    rig.scope.log.warn({ err }, "failed");
    assert.match(rig.logs[0].err.message, /^PATCH \S+\/secrets\/bad: 500/);
    assert.doesNotMatch(JSON.stringify(rig.logs), /hunter2/);
  });

  it("quotes nothing from a kubeconfig that it cannot parse", async () => {
    const file = await plane.writeFile("users:\n- user:\n    token: hunter2\n  : [\n");
    assert.throws(
      () => loadCredentials(file),
      ({ message }) => message.includes(file) && !message.includes("hunter2"),
    );
  });
});
