import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { delimiter, dirname, join } from "node:path";
import { namespaces } from "../../../kube/built-in.ts";
import { nodes } from "../../../kube/nodes.ts";
import { claims } from "../../../kube/volume-kinds.ts";
import { scratchDirectory } from "../../support/clean-up.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { builtCommand, nodeward } from "../../support/sandbox.ts";
import { accountAllowedTo } from "../../support/status-caller.ts";
import { eventually } from "../../support/wait.ts";
import { openShell } from "./shells.ts";

describe("completion against a cluster", () => {
  const [node, namespace] = [uniqueName("tabbed-node"), uniqueName("tabbed")];
  const context = "arn:aws:me@home/a b$(true)";
  let plane, home, env;

  before(async () => {
    [plane, home] = await Promise.all([sharedControlPlane(), scratchDirectory()]);
    await plane.createNode(node);
    await plane.client.create(namespaces, { metadata: { name: namespace } });
    const spec = { accessModes: ["ReadWriteOnce"], storageClassName: "", resources: { requests: { storage: "1Mi" } } };
    await plane.client.create(claims, { metadata: { namespace, name: "tabbed-data" }, spec });
    const config = JSON.parse(await readFile(plane.kubeconfig, "utf8"));
    config.contexts.push({ ...config.contexts[0], name: context });
    await writeFile(join(home, "other-config"), JSON.stringify(config));
    const bin = join(home, "bin");
    await mkdir(bin);
    for (const name of Object.keys(JSON.parse(await readFile("package.json", "utf8")).bin))
      await symlink(await builtCommand(), join(bin, name));
    await symlink(plane.programs.kubectl, join(bin, "kubectl"));
    env = { PATH: [bin, dirname(process.execPath), process.env.PATH].join(delimiter), KUBECONFIG: plane.kubeconfig };
  });
  after(async () => {
    await plane?.client.delete(nodes, { name: node });
    await plane?.client.delete(claims, { namespace, name: "tabbed-data" });
  });

  for (const name of ["bash", "zsh", "fish"] as const) {
    it(`works at the prompt of ${name}`, async () => {
      const shell = await openShell(name, home, env);
      const cases = [
        ["nodeward maint", "maintenance", "^"],
        ["nodeward kept --output=j", "--output=json", "^"],
        ["nodeward why clai", "claim/^"],
        ["nodeward kept --kubeconfig other-c", "other-config", "^"],
        ["nodeward kept --kubeconfig=other-c", "--kubeconfig=other-config", "^"],
        ["nodeward maintenance start --reason 'new kernel' tabbed-n", node, "^"],
        [`nodeward volume move ${namespace}/`, `${namespace}/tabbed-data`, "^"],
        [`nodeward backup now -n ${namespace} `, "tabbed-data", "^"],
        ["nodeward kept --kubeconfig ~/other-config --context arn:aws:m", context, "^"],
        ...(name === "bash" ? [] : [["kubectl nodeward retire tabbed-n", node, "^"]]),
      ];
      for (const [line, ...wanted] of cases)
        assert.deepEqual((await shell.complete(line)).slice(-wanted.length), wanted, line);
      await shell.close();
    });
  }

  it("gives a tenant the names of its namespace, and no error for the others", async () => {
    const rule = { apiGroups: [""], resources: ["persistentvolumeclaims"], verbs: ["list"] };
    const { token } = await accountAllowedTo(plane, rule, namespace);
    const own = { KUBECONFIG: await plane.kubeconfigFor(token) };
    const offered = (word: string) => nodeward(["__complete", "why", word], own, { home });
    await eventually(async () =>
      assert.equal((await offered(`pvc/${namespace}/`)).stdout, `pvc/${namespace}/tabbed-data\n:4\n`),
    );
    assert.deepEqual(await offered("pvc/"), { code: 0, stdout: ":4\n", stderr: "" });
  });

  it("gives the prompt back when the API server does not answer", async () => {
    const silent = createServer((socket) => socket.on("error", () => {}).resume()).listen(0, "127.0.0.1");
    await once(silent.unref(), "listening");
    const KUBECONFIG = await plane.kubeconfigFor("t", `https://127.0.0.1:${silent.address().port}`);
    const result = await nodeward(["__complete", "retire", ""], { KUBECONFIG }, { home });
    silent.close();
    assert.deepEqual(result, { code: 0, stdout: ":4\n", stderr: "" });
  });
});
