import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { get } from "node:http";
import { createServer } from "node:https";
import { join } from "node:path";
import { Daemon } from "../../../cli/sandbox/daemon.ts";
import { freePort } from "../../../cli/sandbox/ports.ts";
import { secrets } from "../../../kube/built-in.ts";
import { atEnd, scratchDirectory } from "../../support/clean-up.ts";
import { systemNamespace, uniqueName } from "../../support/control-plane.ts";
import { debianProgram } from "../../support/debian-program.ts";
import { eventually } from "../../support/wait.ts";
import { usePolicies } from "./policy-handles.ts";
import { grantUnwritten, useRig } from "./rig.ts";

const query = 'ALERTS{severity="page",alertstate="firing"}';
const token = "s3cr3t-bearer";

async function startPrometheus() {
  const [dir, program, port] = await Promise.all([
    scratchDirectory(),
    debianProgram("prometheus", "prometheus"),
    freePort(),
  ]);
  const url = `http://127.0.0.1:${port}`;
  const writeRules = (expr: string) => {
    const rules = ["DiskFull", "ApiDown"].map((alert) => ({ alert, expr, labels: { severity: "page" } }));
    return writeFile(join(dir, "rules.json"), JSON.stringify({ groups: [{ name: "paging", rules }] }));
  };
  await writeRules("vector(1) < 0");
  await writeFile(
    join(dir, "config.json"),
    JSON.stringify({ global: { evaluation_interval: "100ms" }, rule_files: ["rules.json"] }),
  );
  const daemon = new Daemon(dir, "prometheus");
  atEnd(() => daemon.kill());
  const args = [
    `--config.file=${dir}/config.json`,
    `--storage.tsdb.path=${dir}/data`,
    `--web.listen-address=127.0.0.1:${port}`,
  ];
  await daemon.start({ program, args });
  await eventually(async () => assert.ok((await fetch(`${url}/-/ready`)).ok, daemon.log()));
  return {
    url,
    daemon,
    /** Returns once Prometheus itself says so. */
    async page(isFiring: boolean) {
      await writeRules(isFiring ? "vector(1)" : "vector(1) < 0");
      daemon.signal("SIGHUP");
      await eventually(async () => {
        const { data } = await (await fetch(`${url}/api/v1/query?${new URLSearchParams({ query })}`)).json();
        assert.equal(data.result.length, isFiring ? 2 : 0);
      });
    },
  };
}

describe("a policy's holdWhile", () => {
  const rig = useRig();
  const policies = usePolicies(rig);
  let prometheus, gateway;
  const holdWhile = (changes = {}) => [{ name: "paging", prometheus: { url: prometheus.url, query, ...changes } }];
  /** Ends the pause between two queries. */
  const reaches = (...expected) => {
    rig.skip(5000);
    return rig.reaches(...expected);
  };

  before(async function () {
    this.timeout(240_000);
    prometheus = await startPrometheus();
    // Prometheus itself checks no bearer token. As in a cluster, a proxy before it does.
    const { certFile, keyFile } = await rig.plane.issueCertificate();
    const server = createServer(
      { cert: await readFile(certFile), key: await readFile(keyFile) },
      (request, response) => {
        gateway.calls++;
        if (request.headers.authorization !== `Bearer ${token}`)
          return void response.writeHead(401).end(request.headers.authorization);
        get(prometheus.url + request.url, (answer) => answer.pipe(response.writeHead(answer.statusCode)));
      },
    );
    await once(server.listen(0, "127.0.0.1"), "listening");
    gateway = { url: `https://127.0.0.1:${server.address().port}`, calls: 0, stop: atEnd(() => server.close()) };
  });
  after(() => Promise.all([prometheus?.daemon.kill(), gateway?.stop()]));

  it("asks afresh for each admission, names the alerts, and lets an urgent request pass", async () => {
    const [first, second, third] = await rig.nodes(3);
    await policies.create("paged", { holdWhile: holdWhile() });
    await rig.request(first);
    await rig.reaches(first, "Ready");
    await Promise.all([rig.request(second), rig.request(third)]);
    await prometheus.page(true);
    await rig.finish(first);
    await rig.reaches(
      second,
      "Pending",
      /paged holds maintenance \(paging\) while Prometheus returns ApiDown, DiskFull$/,
    );
    await policies.says("paged", "Open", "Held", /ApiDown/);
    await rig.edit(third, { metadata: { annotations: { "nodeward.dev/urgent": "true" } } });
    await rig.reaches(third, "Ready");
    await rig.finish(third);
    await rig.caughtUp();
    assert.equal(await rig.isCordoned(second), false);
    await prometheus.page(false);
    await reaches(second, "Ready");
  });

  it("asks again for a slot that could not be written at once", async () => {
    const node = await rig.node();
    await policies.create("paged", { holdWhile: holdWhile() });
    await grantUnwritten(rig, node);
    await prometheus.page(true);
    rig.skip(30_000);
    await policies.says("paged", "Open", "Held");
    rig.proxy.fault = undefined;
    await rig.reaches(node, "Pending", /Prometheus returns ApiDown/);
    await prometheus.page(false);
  });

  it("holds while the query cannot be answered, whatever the cause", async () => {
    const node = await rig.node();
    await policies.create("paged", { holdWhile: holdWhile({ query: "ALERTS{" }) });
    await rig.request(node);
    await rig.reaches(node, "Pending", /cannot be asked: it answers 400: .*parse error/);
    await policies.says("paged", "Open", "QueryFailed");
    const causes = [
      [{ query: "0" }, /gives a single value/],
      [{ url: `${prometheus.url}/elsewhere` }, /it answers 404$/],
      [{ url: `http://127.0.0.1:${await freePort()}` }, /ECONNREFUSED/],
    ];
    for (const [changes, message] of causes) {
      await policies.edit("paged", { holdWhile: holdWhile(changes) });
      await rig.reaches(node, "Pending", message);
    }
    prometheus.daemon.signal("SIGSTOP");
    try {
      await policies.edit("paged", { holdWhile: holdWhile() });
      await rig.reaches(node, "Pending", /no answer within 5s/);
    } finally {
      prometheus.daemon.signal("SIGCONT");
    }
    await reaches(node, "Ready");
  });

  it("trusts the given authority, shows the Secret's token and repeats it nowhere, and asks only for a request", async () => {
    const node = await rig.node();
    const secret = { name: uniqueName("token"), namespace: systemNamespace };
    const [access, caBundle] = [
      { url: gateway.url, secretName: secret.name },
      await readFile(rig.plane.caFile, "utf8"),
    ];
    await policies.create("paged", { holdWhile: holdWhile({ ...access, caBundle }) });
    await rig.request(node);
    await rig.reaches(node, "Pending", /there is no Secret nodeward-system\/token-/);
    await rig.client.create(secrets, { metadata: secret, stringData: { token: "s3cr3t-stale" } });
    await reaches(node, "Pending", /it answers 401$/);
    await policies.edit("paged", { holdWhile: holdWhile(access) });
    await rig.reaches(node, "Pending", /certificate/);
    await rig.client.patch(secrets, secret, { stringData: { token: `${token}\n` } });
    await policies.edit("paged", { holdWhile: holdWhile({ ...access, caBundle }) });
    await rig.reaches(node, "Ready");
    await policies.says("paged", "Open", "Open");

    const { calls } = gateway;
    rig.skip(60_000);
    await rig.finish(node);
    await rig.caughtUp();
    assert.equal(gateway.calls, calls);
    assert.doesNotMatch(JSON.stringify([rig.hub.logs, await rig.eventsOf(node)]), /s3cr3t/);
  });
});
