import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { Client, credentials, status } from "@grpc/grpc-js";
import { findCondition } from "../../api/conditions.ts";
import { workConditions } from "../../api/reasons/works.ts";
import { manifestWorks, nodeAgents } from "../../api/resources.ts";
import { openChannel } from "../../proto/channel.ts";
import { protocolVersion } from "../../proto/stream.ts";
import { hubAccount, sharedControlPlane, uniqueName } from "../support/control-plane.ts";
import { withLimits } from "../support/limits.ts";
import { runAgent, runHub } from "../support/rig.ts";
import { configMapWork, openStream, scriptedAgent } from "../support/scripted-agent.ts";
import { skippingClock } from "../support/skipping-clock.ts";
import { eventually } from "../support/wait.ts";

const audience = "nodeward";

describe("who may have a stream", () => {
  let plane, clock, hub, node;
  const tokenFor = (changes = {}) => plane.issueToken({ node, audience, ...changes });

  async function greeting(token, changes = {}) {
    const stream = await openStream(plane, hub, token);
    hub.scope.defer(stream.stop);
    stream.hello(node, changes);
    return stream;
  }

  async function welcomed(token, changes) {
    const stream = await greeting(token, changes);
    await stream.completes("ManifestWork");
    return stream;
  }

  async function assertRefused(stream, code, reason) {
    const ended = await stream.ended;
    assert.equal(ended.code, code, ended.details);
    assert.match(ended.details, reason);
    assert.equal(hub.logged("agent refused").at(-1).refusal, ended.details);
    assert.doesNotMatch(JSON.stringify(hub.logs), /eyJ/);
  }

  /** The error of one call on a channel. */
  const errorOn = (channel) =>
    new Promise((resolve) => {
      const same = (bytes) => bytes;
      channel.makeUnaryRequest("/grpc.health.v1.Health/Check", same, same, Buffer.alloc(0), resolve);
    }).finally(() => channel.close());

  function withHub(hook, unhook) {
    hook(async () => {
      plane = await sharedControlPlane();
      clock = skippingClock();
      hub = await runHub(plane, { clock });
      node = uniqueName("node");
      await plane.createNode(node);
    });
    unhook(() => hub.stop());
  }

  describe("at the door", () => {
    withHub(before, after);
    const { UNAUTHENTICATED, PERMISSION_DENIED, FAILED_PRECONDITION } = status;
    const refusals = [
      ["no token", () => undefined, {}, UNAUTHENTICATED, /no token/],
      ["a made-up token", () => "made-up", {}, UNAUTHENTICATED, /not valid/],
      ["a token for the API server", () => tokenFor({ audience: undefined }), {}, UNAUTHENTICATED, /audience nodeward/],
      ["an admin's token", () => plane.token, {}, UNAUTHENTICATED, /audience nodeward/],
      ["an unbound token", () => tokenFor({ node: undefined }), {}, PERMISSION_DENIED, /proves no node/],
      ["another service account", () => tokenFor({ account: hubAccount }), {}, PERMISSION_DENIED, /nodeward-hub/],
      ["a hello that names another node", tokenFor, { node: "other" }, PERMISSION_DENIED, /another name/],
      ["another protocol", tokenFor, { protocolVersion: protocolVersion + 1 }, FAILED_PRECONDITION, /same release/],
    ];
    for (const [what, token, hello, code, reason] of refusals) {
      it(`refuses and logs ${what as string}`, async () => {
        const stream = await greeting(await token(), hello);
        await assertRefused(stream, code, reason);
        assert.deepEqual([stream.messages, await plane.client.get(nodeAgents, { name: node })], [[], undefined]);
      });
    }

    it("lets a newer stream replace the older", async () => {
      const older = await welcomed(await tokenFor());
      const newer = await welcomed(await tokenFor());
      assert.equal((await older.ended).code, status.ABORTED);
      await eventually(() => plane.client.create(manifestWorks, configMapWork(node, "later")));
      await eventually(() => assert.equal(newer.latest("ManifestWork", "later").intent, "Create"));
    });

    it("refuses a further node at the hub's limit, but lets a connected one reconnect", async () => {
      await welcomed(await tokenFor());
      await withLimits({ nodesPerHub: 1 }, async () => {
        const other = uniqueName("node");
        await plane.createNode(other);
        const stream = await greeting(await tokenFor({ node: other }), { node: other });
        await assertRefused(stream, status.RESOURCE_EXHAUSTED, /limit of 1 nodes per hub/);
        await welcomed(await tokenFor());
      });
    });

    it("refuses and logs a report about another node's work", async () => {
      const [owner, other] = await Promise.all([scriptedAgent(plane, hub), scriptedAgent(plane, hub)]);
      const { metadata } = await plane.client.create(manifestWorks, configMapWork(owner.node, "theirs"));
      const { kind, name, uid, revision } = await eventually(
        () => owner.latest("ManifestWork", "theirs") ?? assert.fail(),
      );
      const saying = (type) => ({
        items: [{ kind, name, uid, revision, conditions: [{ type, status: "True", reason: "Said" }] }],
      });
      other.call.write(saying("Forged"));
      const line = await eventually(() => hub.logged("report refused")[0] ?? assert.fail());
      assert.deepEqual([line.node, line.refusal], [other.node, "the item belongs to another node"]);
      owner.call.write(saying("Genuine"));
      await eventually(async () => {
        const { conditions } = (await plane.client.get(manifestWorks, metadata)).status;
        assert.ok(findCondition(conditions, "Genuine") && !findCondition(conditions, "Forged"));
      });
      await Promise.all([owner.stop(), other.stop()]);
    });

    it("serves nothing in plaintext", async () => {
      assert.equal(await errorOn(openChannel(hub.address, await readFile(plane.caFile))), null);
      const plain = new Client(hub.address, credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
      assert.equal((await errorOn(plain)).code, status.UNAVAILABLE);
    });

    it("is not trusted by a client unless its certificate is for the address", async () => {
      const { certFile, keyFile } = await plane.issueCertificate({ hosts: ["nodeward.invalid", "localhost"] });
      await hub.restart({ tlsCertFile: certFile, tlsKeyFile: keyFile });
      const { details } = await errorOn(openChannel(hub.address, await readFile(plane.caFile)));
      assert.match(details, /127\.0\.0\.1 is not in the cert's list/);
    });
  });

  describe("over time", () => {
    withHub(beforeEach, afterEach);

    it("ends a stream when its token expires, and refuses that token from then on", async () => {
      const token = await tokenFor({ expirationSeconds: 600 });
      const stream = await welcomed(token);
      clock.skip(600_000);
      await assertRefused(stream, status.UNAUTHENTICATED, /expired/);
      const again = await greeting(token);
      await assertRefused(again, status.UNAUTHENTICATED, /expired/);
      assert.deepEqual(again.messages, []);
    });

    it("keeps the stream of an agent that shows a fresh token, until that one expires", async () => {
      const hubTokenFile = await plane.writeFile(await tokenFor({ expirationSeconds: 600 }));
      const agentClock = skippingClock();
      const agent = await runAgent(plane, hub, { nodeName: node, hubTokenFile, clock: agentClock });
      await writeFile(hubTokenFile, await tokenFor({ expirationSeconds: 3600 }));
      agentClock.skip(30_000);
      await eventually(() => assert.equal(hub.logged("agent token renewed").length, 1));
      clock.skip(1_200_000);
      await new Promise((resolve) => clock.after(0, resolve));
      await plane.client.create(manifestWorks, configMapWork(node, "past-the-first-token"));
      await eventually(async () => {
        const work = await plane.client.get(manifestWorks, {
          namespace: agent.workNamespace,
          name: "past-the-first-token",
        });
        assert.ok(workConditions.applied.find(work.status?.conditions));
      });
      assert.equal(agent.logged("connected to hub").length, 1);
      clock.skip(2_400_000);
      await eventually(() => assert.match(agent.logged("no stream to the hub")[0].err.message, /expired/));
      await agent.stop();
    });

    it("refuses a bad token that is the last thing a caller says", async () => {
      const token = await tokenFor();
      const stream = await greeting(token);
      // The rest arrives while this one is reviewed.
      stream.call.write({ token });
      stream.call.end({ token: "made up" });
      await assertRefused(stream, status.UNAUTHENTICATED, /not valid/);
    });

    it("refuses a fresh token for another node, and a caller that never says hello", async () => {
      const [stream, other] = [await welcomed(await tokenFor()), uniqueName("node")];
      await plane.createNode(other);
      stream.call.write({ token: await tokenFor({ node: other }) });
      await assertRefused(stream, status.PERMISSION_DENIED, /another node/);
      const silent = await openStream(plane, hub, await tokenFor());
      await eventually(() => {
        clock.skip(30_000);
        assert.equal(hub.logged("agent refused").length, 2);
      });
      await assertRefused(silent, status.DEADLINE_EXCEEDED, /no hello/);
      await silent.stop();
    });
  });
});
