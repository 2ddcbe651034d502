import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { systemNamespace, uniqueName } from "../../support/control-plane.ts";
import { accountNamed, allow } from "../../support/rbac.ts";
import { runAgent } from "../../support/rig.ts";
import { configured, worksLab } from "../../support/works.ts";

describe("rights", () => {
  const lab = worksLab();
  const rbac = "rbac.authorization.k8s.io";

  const grant = (account, rules, namespace?) => allow(lab.plane, accountNamed(account), rules, namespace);
  const rule = (group, resources, ...verbs) => ({ apiGroups: [group], resources, verbs });
  const executedBy = (name) => ({
    executor: { subject: { type: "ServiceAccount", serviceAccount: { name, namespace: systemNamespace } } },
  });

  it("an agent confined to a list of namespaces works there, and names the right it lacks elsewhere", async () => {
    const account = uniqueName("confined");
    await lab.plane.createAccount(account);
    await grant(account, [
      rule("work.open-cluster-management.io", ["appliedmanifestworks", "appliedmanifestworks/status"], "*"),
      rule("apiextensions.k8s.io", ["customresourcedefinitions"], "get"),
    ]);
    await grant(account, [rule("", ["configmaps"], "*")], lab.objects.namespace);
    const kubeconfig = await lab.plane.kubeconfigFor(await lab.plane.issueToken({ account }));
    const agent = await runAgent(lab.plane, lab.hub, { kubeconfig });
    const [allowed, elsewhere] = [lab.objects.configMap(), lab.objects.configMap({}, { namespace: "default" })];
    const namespace = { apiVersion: "v1", kind: "Namespace", metadata: { name: uniqueName("refused") } };
    const work = await lab.work(undefined, agent).create([allowed, elsewhere, namespace]);
    await lab.objects.becomes(allowed);
    await work.reaches("Applied", "False", /cannot list resource "configmaps".* in the namespace "default"/);
    await lab.objects.edit(allowed, { data: { key: "edited" } });
    await lab.objects.becomes(allowed, (live) => assert.equal(live.data.key, "value"));
    await work.remove();
    assert.equal(await lab.objects.read(allowed), undefined);
    await agent.stop();
  });

  it("an executor must be allowed each verb, and delete only for objects that are not orphaned", async () => {
    const account = uniqueName("executor");
    const manifest = lab.objects.configMap();
    const work = await lab.work().create([manifest], executedBy(account));
    await work.reaches("Applied", "False", /may not create, update, patch, get, delete ConfigMap/);
    await grant(account, [rule("", ["configmaps"], "create", "update", "patch", "get")], lab.objects.namespace);
    await work.reaches("Applied", "False", /may not delete ConfigMap/);
    assert.equal(await lab.objects.read(manifest), undefined);
    await work.patch({ spec: { deleteOption: { propagationPolicy: "Orphan" } } });
    await work.applied();
    await work.patch({ spec: { deleteOption: null } });
    await work.reaches("Applied", "False", /may not delete/);
    await work.remove();
    assert.ok(await lab.objects.read(manifest));
  });

  it("an executor cannot read through feedback what it may not read itself, and learns only whether it exists", async () => {
    const secret = lab.objects.manifest("v1", "Secret");
    await lab.objects.create({ ...secret, stringData: { password: "hunter2" } });
    const feedbackRules = [{ type: "JSONPaths", jsonPaths: [{ name: "password", path: ".data.password" }] }];
    const spec = {
      ...configured(secret, { updateStrategy: { type: "ReadOnly" }, feedbackRules }),
      ...executedBy("nobody"),
    };
    const work = await lab.work().create([secret], spec);
    const { manifests } = await work.reaches("Applied", "False", /may not/);
    assert.deepEqual(manifests[0].statusFeedback, {});
    assert.equal(findCondition(manifests[0].conditions, "Available").status, "True");
    await lab.objects.delete(secret);
    await work.reaches("Available", "False");
    await lab.objects.create(secret);
    await work.reaches("Available", "True");
    await work.remove();
  });

  it("an executor cannot grant more than it holds", async () => {
    const account = uniqueName("executor");
    await grant(
      account,
      [rule(rbac, ["roles"], "create", "update", "patch", "get", "delete"), rule("", ["pods"], "get")],
      lab.objects.namespace,
    );
    const role = lab.objects.manifest(`${rbac}/v1`, "Role", { rules: [rule("", ["pods"], "get")] });
    const work = await lab.apply([role], executedBy(account));
    await work.setManifests([{ ...role, rules: [rule("", ["secrets"], "get")] }]);
    await work.reaches("Applied", "False", /escalation.*not currently held/s);
    assert.deepEqual((await lab.objects.read(role)).rules, role.rules);
    await work.remove();
  });
});
