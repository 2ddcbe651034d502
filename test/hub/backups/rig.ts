import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { dirname } from "node:path";
import { backupAnnotations } from "../../../api/backup-names.ts";
import { findCondition } from "../../../api/conditions.ts";
import { csiDriverName } from "../../../api/csi-names.ts";
import { backupPolicies, backupStores, volumeBackups } from "../../../api/resources.ts";
import { Bucket } from "../../../hub/backups/s3.ts";
import { namespaces, secrets } from "../../../kube/built-in.ts";
import { claims, persistentVolumes } from "../../../kube/volume-kinds.ts";
import { atEnd } from "../../support/clean-up.ts";
import { systemNamespace, type TestControlPlane, uniqueName } from "../../support/control-plane.ts";
import { runHub } from "../../support/rig.ts";
import { resticProgram, sharedS3 } from "../../support/s3.ts";
import { objectsOf, storageObjects, thick } from "../../support/storage-rig.ts";
import { eventually } from "../../support/wait.ts";
import { backupNode } from "./node.ts";

export const backupKey = "a key for tests, and long enough";

export const conditionOf = (object, type = "Ready") => findCondition(object?.status?.conditions, type);

/** Passes requests on to the real S3 server, and keeps them. `fault` may answer one itself, and says so with true. */
async function s3Proxy(target: string) {
  const proxy = { endpoint: "", calls: [] as string[], fault: undefined };
  const server = createServer((asked, answer) => {
    const { method, url, headers } = asked;
    const call = `${method} ${decodeURIComponent(url)}`;
    proxy.calls.push(call);
    if (proxy.fault?.(call, answer, headers)) return;
    const onward = request(target + url, { method, headers }, (response) =>
      response.pipe(answer.writeHead(response.statusCode, response.headers)),
    );
    asked.pipe(onward.on("error", () => answer.destroy()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  atEnd(() => server.close().closeAllConnections());
  return Object.assign(proxy, { endpoint: `http://127.0.0.1:${server.address().port}` });
}

export const listsNothing = (answer) =>
  answer.end("<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>");

/** As `objectsOf`, in one namespace. */
export function objectsIn(client, resource, namespace: string) {
  const within = ({ name }) => ({ namespace, name });
  const scoped = {
    get: (_, name) => client.get(resource, within(name)),
    create: (_, object) => client.create(resource, { ...object, metadata: { ...object.metadata, namespace } }),
    patch: (_, name, patch) => client.patch(resource, within(name), patch),
    delete: (_, name) => client.delete(resource, within(name)),
  };
  return {
    ...objectsOf(scoped, resource),
    all: async () => (await client.list(resource, { namespace })).items,
    setStatus: (name, status) => client.patch(resource, { namespace, name }, { status }, { subresource: "status" }),
  };
}

/** A hub with one node, and a store with a prefix of its own behind a proxy. Give `like` to share another's prefix. */
export async function backupRig(plane: TestControlPlane, { like, storeSpec = {}, withStore = true } = {}) {
  const { client } = plane;
  const [s3, restic] = await Promise.all([sharedS3(), resticProgram()]);
  if (!process.env.PATH.includes(dirname(restic))) process.env.PATH += `:${dirname(restic)}`;
  const proxy = await s3Proxy(s3.endpoint);
  const hub = await runHub(plane);
  const storeName = uniqueName("store");
  const prefix = like?.prefix ?? storeName;
  const stores = objectsIn(client, backupStores, undefined);
  const storage = { ...storageObjects(client), pvs: objectsOf(client, persistentVolumes) };
  const bucket = new Bucket(s3, s3);
  const [made, nodes] = [[], []];

  async function writeSecret(name: string, changes = {}) {
    const stringData = {
      AWS_ACCESS_KEY_ID: s3.accessKeyId,
      AWS_SECRET_ACCESS_KEY: s3.secretAccessKey,
      BACKUP_KEY: `${backupKey}\n`,
    };
    await client.delete(secrets, { namespace: systemNamespace, name });
    await client.create(secrets, {
      metadata: { namespace: systemNamespace, name },
      stringData: { ...stringData, ...changes },
    });
  }

  async function addStore(name: string, { s3: place = {}, secret = {}, ...spec } = {}) {
    if (secret) await writeSecret(name, secret);
    made.push(name);
    return stores.create(name, {
      s3: { endpoint: proxy.endpoint, bucket: s3.bucket, prefix, ...place },
      secretName: name,
      ...spec,
    });
  }

  async function addNode() {
    nodes.push(await backupNode(plane, hub, restic));
    return nodes.at(-1);
  }

  /** A volume on the node, and a PersistentVolume that gives it to the claim. */
  async function bind(claim, node) {
    const { namespace, name, uid } = claim.metadata;
    const volumeName = uniqueName("volume");
    await storage.volumes.create(volumeName, thick(node.name, volumeName, "8Mi"));
    const { metadata } = await storage.volumes.phase(volumeName, "Created");
    await storage.pvs.create(claim.spec.volumeName, {
      accessModes: ["ReadWriteOnce"],
      capacity: { storage: "8Mi" },
      storageClassName: "fast",
      claimRef: { namespace, name, uid },
      csi: { driver: csiDriverName, volumeHandle: volumeName, volumeAttributes: { "nodeward.dev/uuid": metadata.uid } },
    });
    return volumeName;
  }

  /** A namespace, and short ways to work in it. */
  async function tenant(namespace = uniqueName("shop"), { exists = false } = {}) {
    if (!exists) await client.create(namespaces, { metadata: { name: namespace } });
    const backups = objectsIn(client, volumeBackups, namespace);
    const begin = (name: string, claimName: string, metadata = {}) =>
      backups.create(name, { storeName, claimName }, metadata);
    return {
      namespace,
      backups,
      begin,
      policies: objectsIn(client, backupPolicies, namespace),
      async claim(
        name: string,
        { node = rig.node, labels = {}, files = { greeting: `from ${namespace}/${name}` } } = {},
      ) {
        const resources = { requests: { storage: "8Mi" } };
        const spec = {
          accessModes: ["ReadWriteOnce"],
          storageClassName: "fast",
          resources,
          volumeName: uniqueName("pv"),
        };
        const claim = await client.create(claims, { metadata: { namespace, name, labels }, spec });
        const volumeName = await bind(claim, node);
        await node.write(volumeName, files);
        return { ...claim, volumeName };
      },
      async backUp(name: string, claimName: string, metadata = {}) {
        await begin(name, claimName, metadata);
        return backups.phase(name, "Succeeded");
      },
      /** Has the backup's repository read back, and gives the backup. */
      async verify(name: string) {
        const request = uniqueName("request");
        await backups.annotate(name, { [backupAnnotations.verify]: request });
        return backups.until(name, ({ check }) => check?.request === request);
      },
    };
  }

  const rig = {
    ...storage,
    client,
    s3,
    hub,
    proxy,
    bucket,
    prefix,
    storeName,
    stores,
    restic,
    node: undefined,
    writeSecret,
    addStore,
    addNode,
    bind,
    tenant,
    made,
    /** What the bucket has there, past the proxy. */
    keysIn: async (folder: string) => (await bucket.list(`${folder}/`)).map(({ key }) => key.slice(folder.length + 1)),
    /** Has the store listed again, and gives its condition Listed, or Ready where that is False. */
    async relist(name = storeName) {
      const request = uniqueName("request");
      await stores.annotate(name, { [backupAnnotations.list]: request });
      const store = await stores.until(name, ({ listRequest }) => listRequest === request);
      return conditionOf(store, "Listed") ?? conditionOf(store);
    },
    /** Has the node restore a backup into a new volume, and gives its name. */
    async restore(source: object, { node = rig.node, annotations = {} } = {}) {
      const name = uniqueName("restored");
      const metadata = { annotations: { "nodeward.dev/restore-from": JSON.stringify(source), ...annotations } };
      await storage.volumes.create(name, thick(node.name, name, "8Mi"), metadata);
      return name;
    },
    /** Leaves a later hub on this control plane no store to ask. */
    async stop() {
      for (const name of made) await stores.delete(name);
      for (const node of nodes) await node.stop();
      await hub.stop();
    },
  };
  rig.node = await addNode();
  if (withStore) {
    await addStore(storeName, storeSpec);
    await eventually(async () => assert.equal(conditionOf(await stores.get(storeName), "Listed")?.status, "True"));
  }
  return rig;
}
