import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { get } from "node:https";
import { join } from "node:path";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";

describe("the sandbox's control plane", () => {
  it("issues tokens that prove a node, each for one audience", async () => {
    const plane = await sharedControlPlane();
    const node = uniqueName("node");
    await plane.createNode(node);
    const token = await plane.issueToken({ node, audience: "nodeward" });
    const review = async (audiences) => {
      const path = "/apis/authentication.k8s.io/v1/tokenreviews";
      return (await plane.client.request({ method: "POST", path, body: { spec: { token, audiences } } })).status;
    };
    const { user } = await review(["nodeward"]);
    assert.equal(user.username, "system:serviceaccount:nodeward-system:nodeward-agent");
    assert.deepEqual(user.extra["authentication.kubernetes.io/node-name"], [node]);
    assert.ok(!(await review([])).authenticated);
  });

  it("lets no one into etcd without its certificate", async () => {
    const { dir, daemons } = await sharedControlPlane();
    const commandLine = await readFile(`/proc/${daemons.etcd.pid}/cmdline`, "utf8");
    const url = /--listen-client-urls=(https:\/\/127\.0\.0\.1:\d+)/.exec(commandLine)[1];
    const [ca, cert, key] = await Promise.all(
      ["etcd-ca.crt", "etcd.crt", "etcd.key"].map((name) => readFile(join(dir, "pki", name))),
    );
    const ask = (tls) =>
      new Promise((resolve, reject) => {
        get(`${url}/version`, { ...tls, agent: false }, (response) => resolve(response.resume().statusCode)).on(
          "error",
          reject,
        );
      });
    assert.equal(await ask({ ca, cert, key }), 200);
    await assert.rejects(ask({ ca }));
  });
});
