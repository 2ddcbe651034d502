import assert from "node:assert/strict";
import { X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import { csiDriverName } from "../../api/csi-names.ts";
import { resourceOf } from "../../api/object.ts";
import { manifestWorks, nodeAgents } from "../../api/resources.ts";
import { version } from "../../api/version.ts";
import { resolveConnection } from "../../cli/connection.ts";
import { checkContext } from "../../cli/doctor/check.ts";
import { checks } from "../../cli/doctor/doctor.ts";
import { skewVerdicts } from "../../cli/doctor/fleet-checks.ts";
import { createAuthority } from "../../cli/sandbox/certificates.ts";
import { customResourceDefinitions, secrets } from "../../kube/built-in.ts";
import { storageClasses } from "../../kube/volume-kinds.ts";
import { pods } from "../../kube/workload-kinds.ts";
import { systemNamespace as namespace, startControlPlane } from "../support/control-plane.ts";
import { runHub } from "../support/rig.ts";
import { nodeward } from "../support/sandbox.ts";
import { configMapWork, evictionReport, scriptedAgent } from "../support/scripted-agent.ts";
import { installSnapshotCrds, volumeSnapshotsIn } from "../support/snapshot-controller.ts";
import { eventually } from "../support/wait.ts";

const dayMs = 86_400_000;
const deployments = resourceOf({ apiVersion: "apps/v1", kind: "Deployment" });

describe("nodeward doctor", () => {
  let plane, hub, agent;
  const doctor = (kubeconfig, ...args) =>
    nodeward(
      ["doctor", ...args, "--kubeconfig", kubeconfig, "--hub-address", hub.address, "--hub-ca-file", plane.caFile],
      { FORCE_COLOR: "0" },
    );
  /** Waits until the check, made `laterMs` from now, says this. A failure or a warning must have its fix. */
  const says = (check, expected, laterMs = 0) =>
    eventually(async () => {
      const flags = { kubeconfig: plane.kubeconfig, hubAddress: hub.address, hubCaFile: plane.caFile };
      const site = checkContext(plane.client, await resolveConnection(flags, {}), namespace, Date.now() + laterMs);
      const verdicts = await checks[check](site);
      assert.match(verdicts.map(({ result, message, fix }) => `${result}: ${message} => ${fix}`).join("\n"), expected);
      assert.ok(verdicts.every(({ result, fix }) => fix || !["failed", "warning"].includes(result)));
    });
  const remove = (apiVersion, kind, name, within?) =>
    plane.client.delete(resourceOf({ apiVersion, kind }), { name, namespace: within });

  before(async () => {
    plane = await startControlPlane();
    // The address is only written into an object: the tests reach the hub on loopback.
    const leading = { leaderElect: true, advertiseAddress: "192.0.2.1", podName: "hub-a", tlsCaFile: plane.caFile };
    hub = await runHub(plane, { ...leading, evictionBrakeWorks: 1, evictionBrakePercent: 0 });
    await says("Hub", /^ok/);
    agent = await scriptedAgent(plane, hub);
  });
  after(async () => {
    await Promise.all([agent.stop(), hub.stop()]);
    await plane.stop();
  });

  it("passes programs that run in no pod, and does not pass what it may not see", async () => {
    await plane.createAccount("nobody");
    const nobody = await plane.kubeconfigFor(await plane.issueToken({ account: "nobody" }));
    const [admin, blind] = await Promise.all([doctor(plane.kubeconfig), doctor(nobody, "-o", "json")]);
    assert.deepEqual([admin.code, blind.code, admin.stderr], [0, 1, ""], admin.stdout + blind.stdout);
    assert.match(admin.stdout, /^ok +Rights .*^skipped +Hub pods .*^ok +Agents +1 of 1 are connected/ms);
    assert.equal(JSON.parse(blind.stdout).checks.find(({ check }) => check === "CRDs").result, "unknown");
  });

  it("checks the chart's pods, endpoint, policies and CSIDriver", async () => {
    await plane.kubectl("apply", "--server-side", "--force-conflicts", "-f", "manifests/install.yaml");
    await plane.createNode(agent.node, { "kubernetes.io/os": "linux" });
    await says(
      "Hub pods",
      /^failed: 0 of 2 are ready; \S+ Pending: no scheduler .* => nodeward why pod\/nodeward-system\//,
    );
    await says("Agent pods", /^failed: 0 of 1 are ready; nodeward-agent-/);
    // The agents have kept their cluster-wide rights, and the hub now has only those of the default values.
    await says("Rights", /^warning: the account nodeward-hub may not create pods\b.* => .*agent.workNamespaces/);
    await remove("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "nodeward-agent-cluster-wide");
    const grant = ["--clusterrole=cluster-admin", `--serviceaccount=${namespace}:nodeward-agent`];
    await plane.kubectl("create", "rolebinding", "by-hand", "--namespace=kube-public", ...grant);
    await says("Rights", /^warning: the account nodeward-hub may not create pods in kube-public\b/);
    await remove("rbac.authorization.k8s.io/v1", "RoleBinding", "by-hand", "kube-public");
    for (const { metadata } of (await plane.client.list(pods, { namespace })).items) {
      const status = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
      await plane.client.patch(pods, metadata, { status }, { subresource: "status" });
    }
    for (const check of [
      "Hub pods",
      "Agent pods",
      "Policies",
      "Rights",
      "Lease",
      "Endpoint",
      "Certificate",
      "CSIDriver",
    ])
      await says(check, /^ok/);

    const conditions = [{ type: "StorageReady", status: "True", reason: "Ready", message: "" }];
    agent.call.write({
      items: [{ kind: "StorageHealth", name: agent.node, conditions }],
      completeKinds: ["StorageHealth"],
    });
    await says("CSIDriver", /^failed: the kubelet does not know it on node-.* => .*agent.hostPaths.kubelet/);
    await remove("storage.k8s.io/v1", "CSIDriver", csiDriverName);
    await says("CSIDriver", /^failed: csi.nodeward.dev is not installed/);
    await remove("v1", "Service", "nodeward-hub", namespace);
    await says("Endpoint", /^failed: Service nodeward-hub does not exist/);
    await remove("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", "agent-objects.nodeward.dev");
    const bare = '--patch={"metadata":{"finalizers":null}}';
    await plane.kubectl("patch", "validatingadmissionpolicy", "keep.nodeward.dev", "--type=merge", bare);
    await remove("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "keep.nodeward.dev");
    await says(
      "Policies",
      /^failed: agent-objects.nodeward.dev refuses nothing.*\nfailed: keep.nodeward.dev is not installed/,
    );
  });

  it("warns of a certificate before it expires, and fails one that the CA did not sign", async () => {
    const pem = await readFile((await plane.issueCertificate()).certFile, "utf8");
    await plane.client.create(secrets, { metadata: { name: "given", namespace }, stringData: { "tls.crt": pem } });
    const volumes = [{ name: "tls", secret: { secretName: "given" } }];
    await plane.client.patch(
      deployments,
      { name: "nodeward-hub", namespace },
      { spec: { paused: true, template: { spec: { volumes } } } },
    );
    const leftMs = Date.parse(new X509Certificate(pem).validTo) - Date.now();
    await says("Certificate", /^ok: the CA .*\nok: tls.crt of Secret given/);
    await says("Certificate", /\nwarning: tls.crt of Secret given is valid until/, leftMs - dayMs);
    await says("Certificate", /\nfailed: tls.crt of Secret given expired/, leftMs + dayMs);
    const stranger = await readFile((await createAuthority(`${plane.dir}/stranger.crt`)).caFile, "utf8");
    await plane.client.patch(secrets, { name: "given", namespace }, { stringData: { "tls.crt": stranger } });
    await says("Certificate", /\nfailed: .* is not signed by the published CA/);
  });

  it("says what VolumeSnapshots lack", async () => {
    await says("VolumeSnapshots", /^skipped: the cluster lacks their CRDs.* => install the CRDs and the snapshot-c/);
    await installSnapshotCrds(plane.client);
    await says("VolumeSnapshots", /^skipped: no VolumeSnapshotClass has the driver csi.nodeward.dev => make a/);
    await volumeSnapshotsIn(plane.client, namespace).addClass("local");
    await says("VolumeSnapshots", /^warning: no Deployment has a ready snapshot-controller/);
    await plane.kubectl(
      "create",
      "deployment",
      "cutter",
      "-n",
      namespace,
      "--image=example.test/snapshot-controller:v8",
    );
    await eventually(async () => {
      const [{ metadata }] = (await plane.client.list(pods, { namespace, labelSelector: "app=cutter" })).items;
      const status = { phase: "Running", conditions: [{ type: "Ready", status: "True" }] };
      await plane.client.patch(pods, metadata, { status }, { subresource: "status" });
    });
    await says("VolumeSnapshots", /^ok: local can be served/);
    await plane.client.delete(customResourceDefinitions, { name: "volumesnapshots.snapshot.storage.k8s.io" });
    await says("VolumeSnapshots", /^warning: the cluster lacks the CRD volumesnapshots\./);
  });

  it("finds bad StorageClasses, held evictions and stuck deletions", async () => {
    for (const [name, parameters] of [
      ["bad", { thinpool: "a" }],
      ["empty", { thinPool: "thin" }],
      ["hostile", { "\x1b[2J\x9b\u202e": "a" }],
    ] as const) {
      await plane.client.create(storageClasses, { metadata: { name }, provisioner: csiDriverName, parameters });
    }
    await says(
      "StorageClasses",
      /^failed: StorageClass bad: parameter thinpool.*\nfailed: empty selects no Ready group that has the thin pool/,
    );
    agent.call.write({ items: [evictionReport("one"), evictionReport("two")], completeKinds: ["Eviction"] });
    await says("Evictions", /^failed: the brake holds 2 evictions, on node-.* => .*nodeward evictions confirm/);
    const work = configMapWork(agent.node, "stuck");
    await plane.client.create(manifestWorks, {
      ...work,
      metadata: { ...work.metadata, finalizers: ["example.com/other"] },
    });
    await plane.client.delete(manifestWorks, work.metadata);
    await says("Finalizers", /^ok/);
    await says(
      "Finalizers",
      /^failed: ManifestWork \S+stuck has waited 1h.* for .*example.com\/other.* => nodeward why work\//,
      3_600_000,
    );
  });

  it("tells an upgrade under way from versions that are too far apart", async () => {
    const resultOf = (theirs) =>
      skewVerdicts({ name: "hub", version: "v1.4.0" }, [{ metadata: { name: "a" }, status: { version: theirs } }])[0]
        .result;
    assert.deepEqual(["1.4.0", "1.4.1", "1.3.9", "1.5.0", "1.2.0", "2.4.0"].map(resultOf), [
      "ok",
      "warning",
      "warning",
      "warning",
      "failed",
      "failed",
    ]);
    await says(
      "Versions",
      new RegExp(`^warning: the hub's image is ${version}, and the agent is scripted on ${agent.node}`),
    );
  });

  it("names a missing or outdated CRD and a lacking right, and goes on when the hub is down", async () => {
    await agent.stop();
    await says("Agents", /^failed: not connected: node-.* => nodeward why node\//);
    await hub.stop();
    await plane.client.patch(
      nodeAgents,
      { name: agent.node },
      { status: { evictionCounts: null } },
      { subresource: "status" },
    );
    await says("Evictions", /^unknown: none was held or pending when/);
    await remove("apiextensions.k8s.io/v1", "CustomResourceDefinition", "blockdevices.storage.deckhouse.io");
    const path = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/pool";
    await plane.client.patch(customResourceDefinitions, { name: "nodeagents.nodeward.dev" }, [{ op: "remove", path }]);
    await remove("rbac.authorization.k8s.io/v1", "RoleBinding", "nodeward-hub", namespace);
    await says(
      "CRDs",
      /^failed: blockdevices\S+ is not installed.*\nfailed: nodeagents\S+ is older .* lacks status.pool /,
    );
    await says("Rights", /^failed: the account nodeward-hub may not create leases in nodeward-system/);
    const { code, stdout } = await doctor(plane.kubeconfig);
    assert.equal(code, 2);
    assert.match(stdout, /^[\n -~]*StorageClass hostile: .*\\u\{9b\}\\u\{202e\}[\n -~]*$/);
    assert.match(
      stdout,
      /^failed +Lease +no replica .*\n +Fix: .*^failed +Hub +the hub at .*^unknown +Agents .*^ok +Finalizers/ms,
    );
  });
});
