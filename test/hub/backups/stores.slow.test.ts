import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:https";
import { connect } from "node:net";
import { createServer as createTlsServer, rootCertificates } from "node:tls";
import { restoreSourceOf } from "../../../api/backup-names.ts";
import { volumeBackups } from "../../../api/resources.ts";
import { freePort } from "../../../cli/sandbox/ports.ts";
import { customResourceDefinitions, namespaces } from "../../../kube/built-in.ts";
import { atEnd } from "../../support/clean-up.ts";
import { sharedControlPlane, startControlPlane, systemNamespace, uniqueName } from "../../support/control-plane.ts";
import { runHub } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { backupRig, conditionOf, objectsIn } from "./rig.ts";

describe("a BackupStore", () => {
  let plane, rig, shop, first;

  before(async () => {
    plane = await sharedControlPlane();
    rig = await backupRig(plane);
    shop = await rig.tenant();
    await shop.claim("data");
    first = await shop.backUp("first", "data");
  });
  after(() => rig?.stop());

  const snapshots = () => rig.keysIn(`${first.status.repository}/snapshots`);

  async function troubleOf(spec, reason: string) {
    const name = uniqueName("store");
    await rig.addStore(name, spec);
    const { message } = await rig.stores.reason(name, reason);
    await rig.stores.delete(name);
    return message;
  }

  it("names a wrong key, credential, endpoint or bucket, and writes nothing with it", async () => {
    const before = await rig.keysIn(rig.prefix);
    const endpoint = `http://127.0.0.1:${await freePort()}`;
    const cases = [
      [{ secret: null }, "SecretNotFound", /nodeward-system has no Secret store-/],
      [{ secret: { BACKUP_KEY: "" } }, "SecretIncomplete", /has no BACKUP_KEY/],
      [{ secret: { BACKUP_KEY: "short" } }, "SecretIncomplete", /under 16 characters/],
      [{ secret: { BACKUP_KEY: "another key, as long as the first" } }, "WrongKey", /key BACKUP_KEY .* is wrong/],
      [{ secret: { AWS_ACCESS_KEY_ID: "unknown" } }, "AccessDenied", /AWS_ACCESS_KEY_ID/],
      [{ secret: { AWS_SECRET_ACCESS_KEY: "mistyped" } }, "AccessDenied", /refuses the AWS_SECRET_ACCESS_KEY/],
      [{ s3: { endpoint } }, "EndpointUnreachable", new RegExp(`${endpoint} cannot be reached: ECONNREFUSED`)],
      [{ s3: { endpoint: rig.s3.endpoint.replace("http", "https") } }, "WrongEndpoint", /without TLS/],
      [{ s3: { bucket: "absent" } }, "BucketNotFound", /bucket absent does not exist/],
    ];
    await Promise.all(
      cases.map(async ([spec, reason, message]) => assert.match(await troubleOf(spec, reason), message)),
    );
    assert.deepEqual(await rig.keysIn(rig.prefix), before);
  });

  it("names a wrong CA, takes the right one in PEM or base64, and knows a web server from a store", async () => {
    const { certFile, keyFile } = await plane.issueCertificate();
    const tls = { cert: await readFile(certFile), key: await readFile(keyFile) };
    const listen = async (server) => {
      await once(server.listen(0, "127.0.0.1"), "listening");
      atEnd(() => server.close());
      return `https://127.0.0.1:${server.address().port}`;
    };
    const endpoint = await listen(
      createTlsServer(tls, (socket) => {
        const onward = connect(Number(new URL(rig.s3.endpoint).port), "127.0.0.1").on("error", () => socket.destroy());
        socket
          .on("error", () => onward.destroy())
          .pipe(onward)
          .pipe(socket);
      }),
    );
    const caBundle = await readFile(plane.caFile, "utf8");
    const stranger = rootCertificates[0];
    const s3 = { endpoint, prefix: uniqueName("tls") };
    assert.match(await troubleOf({ s3 }, "CertificateNotTrusted"), /put it in spec.s3.caBundle/);
    assert.match(await troubleOf({ s3: { ...s3, caBundle: stranger } }, "CertificateNotTrusted"), /check the CA/);
    assert.match(await troubleOf({ s3: { ...s3, caBundle: "text" } }, "CertificateNotTrusted"), /holds no certificate/);
    for (const form of [caBundle, btoa(caBundle)]) await troubleOf({ s3: { ...s3, caBundle: form } }, "Reachable");
    const website = await listen(createServer(tls, (_, answer) => answer.end("<html>Welcome</html>")));
    assert.match(await troubleOf({ s3: { endpoint: website, caBundle } }, "WrongEndpoint"), /with no listing/);
  });

  it("names the bucket's region, when another is given", async () => {
    const refusal = "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-1</Region></Error>";
    rig.proxy.fault = (_, answer, { authorization }) =>
      authorization.includes("/eu-2/") && answer.writeHead(400).end(refusal);
    const message = await troubleOf({ s3: { region: "eu-2" } }, "WrongRegion").finally(
      () => (rig.proxy.fault = undefined),
    );
    assert.match(message, /is in the region eu-1, and is sought in eu-2/);
  });

  it("does without conditional writes on a server that refuses them", async () => {
    rig.proxy.fault = (_, answer, headers) => headers["if-none-match"] && answer.writeHead(501).end();
    await troubleOf({ s3: { prefix: uniqueName("plain") } }, "Reachable").finally(() => (rig.proxy.fault = undefined));
  });

  it("becomes Ready by itself once its Secret is mended", async () => {
    const name = uniqueName("store");
    await rig.addStore(name, { secret: { AWS_SECRET_ACCESS_KEY: "mistyped" }, s3: { prefix: name } });
    await rig.stores.reason(name, "AccessDenied");
    await rig.writeSecret(name);
    await rig.stores.reason(name, "Reachable");
    await rig.stores.delete(name);
  });

  it("is refused at apply with a spec that could not work", async () => {
    const refuses = (spec, message) =>
      assert.rejects(rig.addStore(uniqueName("store"), { secret: null, ...spec }), message);
    await refuses({ s3: { endpoint: "s3.example.com" } }, /must be like https/);
    await refuses({ s3: { endpoint: `${rig.s3.endpoint}/backups` } }, /with no path/);
    await refuses({ s3: { prefix: "../other" } }, /must be like prod/);
    await refuses({ s3: { bucket: "a/b" } }, /bucket's name/);
    await refuses({ s3: { caBundle: "text" } }, /needs an https endpoint/);
    await refuses({ check: { schedule: "weekly" } }, /must be a minute/);
  });

  it("hears nothing at rest, and at the hub's start only what a listing takes", async () => {
    const clock = skippingClock();
    await shop.policies.create("yearly", { storeName: rig.storeName, schedule: "0 0 29 2 *" });
    await rig.stores.patch(rig.storeName, { spec: { check: { suspend: true } } });
    await rig.relist();
    await rig.hub.stop();
    rig.proxy.calls.length = 0;
    await rig.stores.setStatus(rig.storeName, { listedAt: null });
    const resting = await runHub(plane, { clock });
    await rig.stores.until(rig.storeName, ({ listedAt }) => listedAt);
    assert.deepEqual(
      rig.proxy.calls.map((call) => call.split(" ")[0]),
      ["GET", "PUT", "GET"],
    );
    const passes = () =>
      resting.logs.filter(({ msg, resource }) => msg === "watch interrupted" && resource === "backupstores").length;
    await eventually(() => {
      clock.skip(3_600_000);
      assert.ok(passes() >= 3, "the hub has not lived through the hours");
    });
    assert.equal(rig.proxy.calls.length, 3);
    await resting.stop();
    await rig.hub.restart();
    await rig.node.connect();
  });

  it("can be deleted, as can a policy and then a backup's object, and the backup stays", async () => {
    await shop.policies.delete("yearly");
    await rig.stores.delete(rig.storeName);
    assert.equal((await shop.backups.reason("first", "StoreNotReady")).status, "Unknown");
    await shop.backups.delete("first");
    await shop.backups.gone("first");
    assert.deepEqual(await snapshots(), [first.status.snapshotID]);
    await rig.addStore(rig.storeName);
    await shop.backups.reason("first", "Stored");
  });

  describe("in an empty cluster", () => {
    let second, other, parked, inHubs;

    before(async () => {
      second = await startControlPlane();
      other = await backupRig(second, { like: rig, storeSpec: { readOnly: true } });
      inHubs = objectsIn(other.client, volumeBackups, systemNamespace);
      parked = `${shop.namespace}.first`;
    });
    after(async () => {
      await other?.stop();
      await second?.stop();
    });

    let there;
    const writes = () => other.proxy.calls.filter((call) => !/^(GET|HEAD)/.test(call));

    it("lists a backup whose namespace is not there yet, hands it over, and restores it", async () => {
      const { status } = await inHubs.phase(parked, "Succeeded");
      const facts = ["repository", "snapshotID", "cutAt", "sizeBytes", "addedBytes", "content", "volumeBytes", "claim"];
      for (const fact of facts) assert.deepEqual(status[fact], first.status[fact]);
      there = await other.tenant(shop.namespace);
      const found = await there.backups.phase("first", "Succeeded");
      await inHubs.gone(parked);
      const volume = await other.restore(restoreSourceOf(found));
      await other.volumes.reason(volume, "Restored", "nodeward.dev/Restored");
      assert.equal(await other.node.read(volume), `from ${shop.namespace}/data`);
    });

    it("with readOnly checks, but takes no backup, deletes none and writes nothing", async () => {
      assert.equal(conditionOf(await there.verify("first"), "Verified").status, "True");
      await there.claim("logs");
      await there.begin("refused", "logs");
      await there.backups.reason("refused", "StoreReadOnly");
      const { uid } = (await there.backups.get("first")).metadata;
      await there.backups.delete("first");
      await there.backups.until("first", ({ phase }, { metadata }) => phase === "Succeeded" && metadata.uid !== uid);
      assert.deepEqual(writes(), []);
    });

    it("gives a manifest that was applied before its claim the backup of that name", async () => {
      await shop.backUp("declared", "data");
      await other.stores.delete(other.storeName);
      const { metadata } = await there.begin("declared", "data");
      await other.addStore(other.storeName);
      assert.equal((await there.backups.phase("declared", "Succeeded")).metadata.uid, metadata.uid);
    });

    it("harms nothing when both clusters write the prefix, with the same names and a keep of one", async () => {
      const before = await rig.keysIn(first.status.repository);
      await there.claim("data");
      const labels = { "nodeward.dev/backup-policy": "nightly" };
      for (const name of ["first", "declared"]) await there.backups.patch(name, { metadata: { labels } });
      for (const name of ["older", "newer"]) await there.backUp(name, "data", { labels });
      await there.policies.create("nightly", { storeName: other.storeName, schedule: "0 0 29 2 *", keep: { last: 1 } });
      await there.backups.gone("older");
      assert.deepEqual(await rig.keysIn(first.status.repository), before);
      await rig.relist();
      assert.equal((await shop.backups.phase("newer", "Succeeded")).status.found, true);
    });

    it("keeps and lists the backups of a deleted namespace, and outlasts the deletion of the CRD", async () => {
      const before = await rig.keysIn(rig.prefix);
      await other.client.delete(namespaces, { name: shop.namespace });
      for (const name of ["first", "newer"]) await inHubs.phase(`${shop.namespace}.${name}`, "Succeeded");
      const name = "volumebackups.nodeward.dev";
      const { spec } = await other.client.get(customResourceDefinitions, { name });
      await other.client.delete(customResourceDefinitions, { name });
      await eventually(async () =>
        assert.equal(await other.client.get(customResourceDefinitions, { name }), undefined),
      );
      assert.deepEqual(await rig.keysIn(rig.prefix), before);
      await other.client.create(customResourceDefinitions, { metadata: { name }, spec });
      await eventually(() => other.client.list(volumeBackups));
      await other.relist();
      await inHubs.phase(parked, "Succeeded");
    });
  });
});
