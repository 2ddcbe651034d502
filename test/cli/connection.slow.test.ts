import assert from "node:assert/strict";
import { once } from "node:events";
import { copyFile, readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { hubNames } from "../../api/hub-names.ts";
import { resourceOf } from "../../api/object.ts";
import { withClient } from "../../cli/client.ts";
import { resolveConnection } from "../../cli/connection.ts";
import { createAuthority } from "../../cli/sandbox/certificates.ts";
import { run } from "../../cli/sandbox/run.ts";
import { withHub } from "../../cli/status/status-client.ts";
import { configMaps, endpointSlices } from "../../kube/built-in.ts";
import { loadCredentials } from "../../kube/credentials.ts";
import { splitAddress } from "../../kube/listen.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { startControlPlane, systemNamespace } from "../support/control-plane.ts";
import { forwardingPod } from "../support/kubelet-stand-in.ts";
import { needsRoot } from "../support/needs-root.ts";
import { allow } from "../support/rbac.ts";
import { own, publishedCa } from "../support/replicas.ts";
import { runHub } from "../support/rig.ts";
import { builtCommand, nodeward } from "../support/sandbox.ts";
import { skippingClock } from "../support/skipping-clock.ts";
import { accountAllowedTo } from "../support/status-caller.ts";
import { eventually } from "../support/wait.ts";

describe("the command line, given only a kubeconfig", () => {
  const clock = skippingClock();
  let plane, dir, users, hub, pod;

  async function kubeconfigOf(user: object, cluster = {}) {
    const config = JSON.parse(await readFile(plane.kubeconfig, "utf8"));
    config.users[0].user = user;
    Object.assign(config.clusters[0].cluster, cluster);
    return plane.writeFile(JSON.stringify(config));
  }

  async function certified(subject: string, options = {}, authority = users) {
    const { certFile, keyFile } = await authority.issue(join(dir, subject), { subject, ...options });
    return { "client-certificate": certFile, "client-key": keyFile };
  }

  async function agentsFor(user: object, flags = {}, cluster = {}) {
    const connection = await resolveConnection({ kubeconfig: await kubeconfigOf(user, cluster), ...flags }, {});
    return withHub(await connection.hub(), (client) => client.list("Agent"));
  }

  const grant = (name: string, rule: object, namespace?: string) =>
    allow(plane, { kind: "Group", name }, [{ apiGroups: ["*"], ...rule }], namespace);

  before(async () => {
    dir = await scratchDirectory();
    users = await createAuthority(join(dir, "users.crt"));
    plane = await startControlPlane({ apiServerFlags: [`--client-ca-file=${users.caFile}`] });
    pod = await forwardingPod(plane, "hub-0");
    const files = { tlsCertFile: undefined, tlsKeyFile: undefined };
    hub = await runHub(plane, { ...files, podName: "hub-0", advertiseAddress: "192.0.2.1", clock });
    await publishedCa(plane);
    await eventually(async () => assert.ok(await plane.client.get(endpointSlices, own(hubNames.service))));
  });
  after(async () => {
    await Promise.all([hub?.stop(), pod?.stop()]);
    await plane?.stop();
  });

  it("dials a hub that runs in no pod", async () => {
    const connection = await resolveConnection({}, { KUBECONFIG: plane.kubeconfig });
    const access = await connection.hub();
    assert.deepEqual([access.address, access.tunnel], [hub.address, undefined]);
    assert.deepEqual(await withHub(access, (client) => client.list("Agent")), []);
  });

  it("names the API server that refuses the token, or is not trusted", async () => {
    await assert.rejects(agentsFor({ token: "stale" }), /the API server at https:\S+ cannot be asked: Unauthorized/);
    const withoutCa = { "certificate-authority-data": undefined, "certificate-authority": undefined };
    await assert.rejects(agentsFor({ token: plane.token }, {}, withoutCa), /the API server at .*certificate/);
  });

  it("is to the API server whom the kubeconfig impersonates, unless a request names another", async () => {
    const reviews = resourceOf({ apiVersion: "authentication.k8s.io/v1", kind: "SelfSubjectReview" });
    const extra = { "a.io/b": ["x", "y"] };
    const user = { token: plane.token, as: "bob", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra };
    await withClient(loadCredentials(await kubeconfigOf(user)), async (client) => {
      const seen = async (headers?) => (await client.create(reviews, { metadata: {} }, { headers })).status.userInfo;
      assert.deepEqual(await seen(), { username: "bob", uid: "7", groups: ["a", "b", "system:authenticated"], extra });
      assert.deepEqual(await seen({ "impersonate-user": "eve" }), {
        username: "eve",
        groups: ["system:authenticated"],
      });
    });
  });

  it("tells a credential plugin of the cluster just what kubectl does", async () => {
    const [told, status] = [join(dir, "told"), { token: plane.token }];
    const apiVersion = "client.authentication.k8s.io/v1";
    const script = 'printf %s "$KUBERNETES_EXEC_INFO" >"$0"; printf %s "$1"';
    const args = ["-c", script, told, JSON.stringify({ apiVersion, kind: "ExecCredential", status })];
    const extensions = [
      { name: "other", extension: { a: 1 } },
      { name: "client.authentication.k8s.io/exec", extension: { audience: "prod" } },
    ];
    const byFile = { "certificate-authority-data": undefined, "certificate-authority": plane.caFile };
    const cases = [
      [true, { ...byFile, extensions, "disable-compression": true }],
      [true, {}],
      [false, { extensions }],
    ];
    for (const [provideClusterInfo, cluster] of cases) {
      const exec = { apiVersion, command: "sh", args, interactiveMode: "Never", provideClusterInfo };
      const kubeconfig = await kubeconfigOf({ exec }, cluster);
      await loadCredentials(kubeconfig).load();
      const ours = JSON.parse(await readFile(told, "utf8"));
      await writeFile(told, "");
      await plane.kubectl("--kubeconfig", kubeconfig, "get", "--raw", "/version");
      assert.deepEqual(ours, JSON.parse(await readFile(told, "utf8")));
    }
  });

  describe("or in a pod, with none", () => {
    needsRoot();

    /** The account's files are where a kubelet puts them, for this one process. */
    async function inPod(token: string | undefined, args: string[], more = {}) {
      const [home, account] = [await scratchDirectory(), await scratchDirectory()];
      await copyFile(plane.caFile, join(account, "ca.crt"));
      if (token) await writeFile(join(account, "token"), token);
      const script = `cd && mount -t tmpfs none /var/run && mkdir -p /var/run/secrets/kubernetes.io &&
        cp -r "$0" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@"`;
      const { hostname, port } = new URL(plane.server);
      const service = { KUBERNETES_SERVICE_HOST: hostname, KUBERNETES_SERVICE_PORT: port };
      const command = ["sh", "-c", script, account, process.execPath, await builtCommand(), ...args];
      const env = { PATH: process.env.PATH, HOME: home, ...service, ...more };
      return run("unshare", ["--mount", "--propagation=private", ...command], { env });
    }

    it("shows its service account to the API server and to the hub", async () => {
      const { token } = await accountAllowedTo(plane, { apiGroups: ["*"], resources: ["*"], verbs: ["get", "list"] });
      const listed = await eventually(() => inPod(token, ["maintenance", "list", "-o", "json"]));
      assert.deepEqual(JSON.parse(listed), { requests: [] });
      await assert.rejects(inPod(token, ["uninstall", "--dry-run"]), /a cluster admin's rights/);
    });

    it("prefers a kubeconfig, and never stands in for one that was named", async () => {
      assert.match(await inPod("stale", ["orphans"], { KUBECONFIG: plane.kubeconfig }), /No node has reported/);
      const absent = join(dir, "absent");
      for (const attempt of [
        () => inPod(plane.token, ["orphans"], { KUBECONFIG: absent }),
        () => inPod(plane.token, ["orphans", "--kubeconfig", absent]),
        () => inPod(plane.token, ["orphans", "--context", "prod"]),
        () => inPod(undefined, ["orphans"]),
      ])
        await assert.rejects(attempt, /there is no kubeconfig at/);
    });
  });

  describe("of a cluster whose hub is in a pod", () => {
    const admin = () => certified("O=system:masters, CN=admin");

    before(async () => {
      // A hub that publishes nothing leaves the ConfigMap as the test makes it.
      const { certFile, keyFile } = await plane.issueCertificate({ hosts: ["hub.example"] });
      await hub.restart({ tlsCertFile: certFile, tlsKeyFile: keyFile });
      const data = { "ca.crt": await readFile(plane.caFile, "utf8"), address: null };
      await plane.client.patch(configMaps, own(hubNames.caConfigMap), { data });
    });

    it("prints the status for the holder of a client certificate, and exits", async () => {
      const { code, stdout, stderr } = await nodeward(["status"], { KUBECONFIG: await kubeconfigOf(await admin()) });
      assert.deepEqual([code, stderr], [0, ""]);
      assert.match(stdout, /^Agents: none/m);
    });

    it("prints it for a context whose user has a token file", async () => {
      const kubeconfig = await kubeconfigOf({ tokenFile: await plane.writeFile(plane.token) });
      const { code, stderr } = await nodeward(["status", "--kubeconfig", kubeconfig, "--context=nodeward-sandbox"]);
      assert.deepEqual([code, stderr], [0, ""]);
    });

    it("takes a token, and a plugin's token or certificate", async () => {
      const files = Object.values(await admin());
      const [clientCertificateData, clientKeyData] = await Promise.all(files.map((file) => readFile(file, "utf8")));
      assert.deepEqual(await agentsFor({ token: plane.token }), []);
      for (const status of [{ token: plane.token }, { clientCertificateData, clientKeyData }]) {
        const exec = { command: "cat", args: [await plane.writeFile(JSON.stringify({ status }))] };
        assert.deepEqual(await agentsFor({ exec }), []);
      }
    });

    it("takes the id-token of an oidc auth-provider", async () => {
      // A service account's token is a JWT that this API server accepts.
      const { token } = await accountAllowedTo(plane, { apiGroups: ["*"], resources: ["*"], verbs: ["*"] });
      const user = { "auth-provider": { name: "oidc", config: { "id-token": token } } };
      assert.deepEqual(await eventually(() => agentsFor(user)), []);
    });

    it("says that the hub judges the user who impersonates, when it refuses that user", async () => {
      const masters = { as: "bob", "as-groups": ["system:masters"] };
      assert.deepEqual(await agentsFor({ token: plane.token, ...masters }), []);
      await grant("sudoers", { resources: ["users", "groups"], verbs: ["impersonate"] });
      const user = { ...(await certified("O=sudoers, CN=sudoer")), ...masters };
      const refusal =
        /refused: sudoer may not list nodeagents.*does not apply the kubeconfig's "as: bob".*--token-file/;
      await eventually(() => assert.rejects(agentsFor(user), refusal));
    });

    it("goes through the kubeconfig's proxy", async () => {
      const sockets = [];
      const proxy = createServer().on("connect", (_, caller) => {
        const upstream = connect(splitAddress(new URL(plane.server).host), () =>
          caller.write("HTTP/1.1 200 OK\r\n\r\n"),
        );
        for (const socket of [caller, upstream]) sockets.push(socket.on("error", () => {}));
        caller.pipe(upstream).pipe(caller);
      });
      await once(proxy.listen(0, "127.0.0.1"), "listening");
      // Nothing listens at this server's address, so only the proxy can have reached the real one.
      const cluster = { server: "https://localhost:1", "proxy-url": `http://127.0.0.1:${proxy.address().port}` };
      try {
        assert.deepEqual(await agentsFor(await admin(), {}, cluster), []);
      } finally {
        proxy.close();
        for (const socket of sockets) socket.destroy();
      }
    });

    it("names each right that the user lacks, and gives a certificate's groups theirs", async () => {
      const user = await certified("O=staff, O=viewers, CN=viewer");
      const refused = (message: RegExp) => eventually(() => assert.rejects(agentsFor(user), message));
      await refused(/cannot get resource "configmaps"/);
      await grant("staff", { resources: ["configmaps", "endpointslices"], verbs: ["get"] }, systemNamespace);
      await refused(/pod hub-0 is unavailable: you may not .* pods\/portforward in namespace nodeward-system/);
      await grant("staff", { resources: ["pods/portforward"], verbs: ["get", "create"] }, systemNamespace);
      await refused(/refused: viewer may not list nodeagents/);
      await grant("viewers", { resources: ["nodeagents"], verbs: ["list"] });
      await eventually(() => agentsFor(user));
    });

    it("has the hub refuse a certificate of another CA, and one that expires on its open connection", async () => {
      const access = await (await resolveConnection({ kubeconfig: plane.kubeconfig }, {})).hub();
      const showing = async (user) => {
        const [cert, key] = await Promise.all(Object.values(user).map((file) => readFile(file)));
        return { ...access, token: undefined, identity: { cert, key } };
      };
      const foreign = await showing(await certified("O=system:masters, CN=foreign", {}, plane.authority));
      await assert.rejects(
        withHub(foreign, (client) => client.list("Agent")),
        /refused: no token: .*client CA/,
      );
      const brief = await certified("O=system:masters, CN=brief", { notAfter: new Date(Date.now() + 3_600_000) });
      await withHub(await showing(brief), async (client) => {
        await client.list("Agent");
        clock.jump(3_600_000);
        await assert.rejects(client.list("Agent"), /certificate has expired/);
      });
    });

    it("finds the namespace by the hub's binding, and says when nothing is published or nobody leads", async () => {
      const user = { token: plane.token };
      await hub.stop();
      await assert.rejects(agentsFor(user), /pod hub-0 is unavailable: error forwarding port/);
      await plane.client.delete(endpointSlices, own(hubNames.service));
      await assert.rejects(agentsFor(user), /no hub leads in namespace nodeward-system/);
      await assert.rejects(agentsFor(user, { hubNamespace: "given" }), /no hub has published .* given\/nodeward-ca/);
      const bindings = resourceOf({ apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRoleBinding" });
      const subjects = [{ kind: "ServiceAccount", name: "nodeward-hub", namespace: "elsewhere" }];
      await plane.client.patch(bindings, { name: hubNames.clusterRoleBinding }, { subjects });
      await assert.rejects(agentsFor(user), /elsewhere\/nodeward-ca/);
    });
  });
});
