import assert from "node:assert/strict";
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { connect } from "node:tls";
import { hubNames } from "../../../api/hub-names.ts";
import { workConditions } from "../../../api/reasons/works.ts";
import { manifestWorks } from "../../../api/resources.ts";
import { isTrustedBy } from "../../../hub/certificates/certificate-files.ts";
import { startCertificate } from "../../../hub/certificates/certificates.ts";
import { dayMs } from "../../../hub/certificates/rotation-plan.ts";
import { configMaps, secrets } from "../../../kube/built-in.ts";
import { KubeClient } from "../../../kube/client.ts";
import { loadCredentials } from "../../../kube/credentials.ts";
import { splitAddress } from "../../../kube/listen.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { hubAccount, sharedControlPlane, systemNamespace } from "../../support/control-plane.ts";
import { own, publishedCa } from "../../support/replicas.ts";
import { loggedScope, runAgent, runHub } from "../../support/rig.ts";
import { configMapWork } from "../../support/scripted-agent.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";

describe("the hub's own certificate", () => {
  const secret = own(hubNames.authoritySecret);
  let plane;
  let running = [];

  before(async () => {
    plane = await sharedControlPlane();
  });
  afterEach(async () => {
    await Promise.all(running.map((each) => each.stop()));
    running = [];
    await plane.client.delete(secrets, secret);
    await plane.client.delete(configMaps, own(hubNames.caConfigMap));
  });

  async function keeper(clock = skippingClock(), server = plane.server) {
    const logged = loggedScope("keeper", clock);
    running.push(logged);
    const kubeconfig = await plane.kubeconfigFor(await plane.issueToken({ account: hubAccount }), server);
    const client = KubeClient.open(logged.scope, loadCredentials(kubeconfig), "test");
    return { ...logged, started: startCertificate(logged.scope, client, { namespace: systemNamespace }) };
  }

  it("comes from one CA when two replicas race to make it", async () => {
    const proxy = await startApiProxy(plane);
    const held = [];
    proxy.fault = ({ method }, forward) => {
      if (method !== "POST") return false;
      if (held.push(forward) === 2) for (const each of held) each();
      return true;
    };
    const racers = [await keeper(undefined, proxy.server), await keeper(undefined, proxy.server)];
    running.push(proxy);
    const [one, other] = (await Promise.all(racers.map(({ started }) => started))).map(({ current }) => current);
    assert.equal(held.length, 2);
    assert.equal(one.ca, other.ca);
    assert.ok(isTrustedBy(one.cert, other.ca) && isTrustedBy(other.cert, one.ca));
  });

  it("is renewed, and moves to a new CA only after that has long been trusted", async () => {
    const clock = skippingClock();
    const certificate = await (await keeper(clock)).started;
    const after = async (days: number) => {
      const before = certificate.current;
      clock.jump(days * dayMs);
      clock.skip(3_600_000);
      return eventually(() => {
        // The first skip may come before the pause has begun.
        if (certificate.current === before) clock.skip(3_600_000);
        assert.notEqual(certificate.current, before);
        return certificate.current;
      });
    };
    const first = certificate.current;
    const renewed = await after(61);
    assert.notEqual(renewed.cert, first.cert);
    assert.equal(renewed.ca, first.ca);

    const announced = await after(4 * 365);
    assert.ok(announced.ca.startsWith(first.ca) && announced.ca !== first.ca);
    assert.ok(isTrustedBy(announced.cert, first.ca));
    const moved = await after(31);
    assert.equal(moved.ca, announced.ca);
    assert.ok(isTrustedBy(moved.cert, announced.ca) && !isTrustedBy(moved.cert, first.ca));
    assert.equal((await after(365)).ca, announced.ca.slice(first.ca.length));
    assert.equal(Object.keys((await plane.client.get(secrets, secret)).data).length, 1);
  });

  it("leaves a damaged Secret alone, and says what to do", async () => {
    await plane.client.create(secrets, { metadata: secret, data: { "ca-1.pem": btoa("damaged") } });
    const { logged, started } = await keeper();
    await eventually(() => assert.match(logged("object not kept")[0].err.message, /ca-1.pem .* delete the Secret/));
    await plane.client.delete(secrets, secret);
    assert.match((await started).current.ca, /BEGIN CERTIFICATE/);
  });

  it("is served under every name, and its replacement reaches an agent with no restart of either", async () => {
    const hub = await runHub(plane, { tlsCertFile: undefined, tlsKeyFile: undefined, tlsName: ["hub.example"] });
    running.push(hub);
    const shown = async (ca: string, servername: string) => {
      const socket = connect({ ...splitAddress(hub.address), ca, servername, ALPNProtocols: ["h2"] });
      await once(socket, "secureConnect").finally(() => socket.destroy());
    };
    const ca = await publishedCa(plane);
    assert.ok(new X509Certificate(ca).ca);
    for (const name of ["nodeward-hub.nodeward-system.svc", "hub.example"]) await shown(ca, name);
    const agent = await runAgent(plane, hub, { hubCaFile: await plane.writeFile(ca) });
    running.push(agent);

    await plane.client.delete(secrets, secret);
    await eventually(async () => assert.notEqual(await publishedCa(plane), ca));
    const next = await publishedCa(plane);
    await shown(next, "hub.example");
    await assert.rejects(shown(ca, "hub.example"));
    await plane.client.delete(configMaps, own(hubNames.caConfigMap));
    assert.equal(await publishedCa(plane), next);
    // Only a new stream needs the new CA, so this arrives on the old one.
    await plane.client.create(manifestWorks, configMapWork(agent.node, "after-rotation"));
    await eventually(async () => {
      const work = await plane.client.get(manifestWorks, { namespace: agent.workNamespace, name: "after-rotation" });
      assert.ok(workConditions.applied.find(work.status?.conditions));
    });

    await hub.restart();
    await eventually(() => assert.match(agent.logged("no stream to the hub").at(-1).err.message, /certificate/));
    await writeFile(agent.options.hubCaFile, next);
    await eventually(() => assert.equal(agent.logged("connected to hub").length, 2));
  });
});
