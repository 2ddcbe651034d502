import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { promisify } from "node:util";
import { hubNames } from "../../api/hub-names.ts";
import { withClient } from "../../cli/client.ts";
import { resolveConnection } from "../../cli/connection.ts";
import { withHub } from "../../cli/status/status-client.ts";
import { configMaps, endpointSlices, namespaces } from "../../kube/built-in.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { splitAddress } from "../../kube/listen.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { startControlPlane } from "../support/control-plane.ts";
import { forwardingPod } from "../support/kubelet-stand-in.ts";
import { own, publishedCa } from "../support/replicas.ts";
import { runAgent, runHub } from "../support/rig.ts";
import { eventually } from "../support/wait.ts";

describe("a CA that is an intermediate", () => {
  let dir, plane, hub, pod;
  const crt = (name) => join(dir, `${name}.crt`);
  const key = (name) => join(dir, `${name}.key`);
  const user = (name) => ({ "client-certificate": crt(name), "client-key": key(name) });

  function issue(name, issuer, ...extensions) {
    const subject = ["-subj", `/O=system:masters/CN=${name}`, "-keyout", key(name), "-out", crt(name)];
    const signer = issuer ? ["-CA", crt(issuer), "-CAkey", key(issuer)] : [];
    return promisify(execFile)("openssl", [
      ..."req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(" "),
      ...subject,
      ...signer,
      ...extensions.flatMap((extension) => ["-addext", extension]),
    ]);
  }

  async function kubeconfigOf(cluster = {}, as = "admin") {
    const config = JSON.parse(await readFile(plane.kubeconfig, "utf8"));
    const trust = { "certificate-authority": crt("ours"), "tls-server-name": "api.test" };
    config.clusters[0].cluster = { server: plane.server, ...trust, ...cluster };
    config.users[0].user = user(as);
    return plane.writeFile(JSON.stringify(config));
  }

  const ping = async (cluster) =>
    withClient(loadCredentials(await kubeconfigOf(cluster)), (client) => client.get(namespaces, { name: "default" }));

  async function agentsFor(flags, as?) {
    const connection = await resolveConnection({ kubeconfig: await kubeconfigOf({}, as), ...flags }, {});
    return withHub(await connection.hub(), (client) => client.list("Agent"));
  }

  before(async () => {
    dir = await scratchDirectory();
    const authority = "basicConstraints=critical,CA:true";
    await issue("root", undefined, authority);
    for (const name of ["ours", "sibling"]) await issue(name, "root", authority);
    await issue("for-servers", "root", authority, "extendedKeyUsage=serverAuth");
    await issue("api", "ours", "subjectAltName=DNS:api.test,DNS:other.test");
    await issue("hub", "ours", "subjectAltName=IP:127.0.0.1,DNS:localhost");
    await issue("admin", "ours", "extendedKeyUsage=clientAuth");
    await issue("server", "ours", "extendedKeyUsage=serverAuth");
    await issue("stranger", "sibling", "extendedKeyUsage=clientAuth");
    await issue("misissued", "for-servers", "extendedKeyUsage=clientAuth");
    const clientCas = await Promise.all(["ours", "for-servers"].map((name) => readFile(crt(name), "utf8")));
    const clientCaFile = join(dir, "clients.crt");
    await writeFile(clientCaFile, clientCas.join(""));
    const sni = `--tls-sni-cert-key=${crt("api")},${key("api")}:api.test,misnamed.test`;
    plane = await startControlPlane({ apiServerFlags: [sni, `--client-ca-file=${clientCaFile}`] });
    pod = await forwardingPod(plane, "hub-0");
    const files = { tlsCertFile: crt("hub"), tlsKeyFile: key("hub"), tlsCaFile: crt("ours") };
    const place = { podName: "hub-0", advertiseAddress: "192.0.2.1" };
    hub = await runHub(plane, { ...files, ...place, kubeconfig: await kubeconfigOf() });
    await publishedCa(plane);
    await eventually(async () => assert.ok(await plane.client.get(endpointSlices, own(hubNames.service))));
  });
  after(async () => {
    await hub?.stop();
    await pod?.stop();
    await plane?.stop();
  });

  it("vouches for the API server, also through a proxy, but not for another name or a sibling's", async () => {
    assert.ok(await ping({}));
    await assert.rejects(ping({ "tls-server-name": "misnamed.test" }), /altnames/);
    await assert.rejects(ping({ "certificate-authority": crt("sibling") }), /unable to/);
    const proxy = createServer().on("connect", (_, socket) => {
      const upstream = connect(Number(new URL(plane.server).port), "127.0.0.1");
      socket.write("HTTP/1.1 200 OK\r\n\r\n");
      socket.on("error", () => upstream.destroy()).pipe(upstream);
      upstream.on("error", () => socket.destroy()).pipe(socket);
    });
    await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
    assert.ok(await ping({ "proxy-url": `http://127.0.0.1:${proxy.address().port}` }));
    proxy.close();
  });

  it("vouches for the hub to an agent and to the command line, by address and by name", async () => {
    const agent = await runAgent(plane, hub, { hubCaFile: crt("ours") });
    for (const host of ["127.0.0.1", "localhost"]) {
      const hubAddress = `${host}:${splitAddress(hub.address).port}`;
      assert.equal((await agentsFor({ hubAddress, hubCaFile: crt("ours") })).length, 1);
      await assert.rejects(agentsFor({ hubAddress, hubCaFile: crt("sibling") }), /certificate/);
    }
    await agent.stop();
  });

  it("vouches for a caller's certificate only if the API server would", async () => {
    for (const name of ["stranger", "server", "misissued"])
      await assert.rejects(agentsFor({ hubAddress: hub.address, hubCaFile: crt("ours") }, name), /refused/);
  });

  it("vouches for both ends of a tunnel", async () => {
    // A hub that publishes nothing leaves the ConfigMap without its address.
    await hub.restart({ tlsCaFile: undefined });
    await plane.client.patch(configMaps, own(hubNames.caConfigMap), { data: { address: null } });
    const access = await (await resolveConnection({ kubeconfig: await kubeconfigOf() }, {})).hub();
    assert.ok(access.tunnel);
    assert.equal((await eventually(() => withHub(access, (client) => client.list("Agent")))).length, 1);
  });
});
