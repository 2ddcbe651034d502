import { images } from "./images.ts";
import { appNamespace, named } from "./lab-handles.ts";

interface PodOptions {
  script?: string;
  container?: object;
  spec?: object;
}

/** A pod that runs a shell script as an ordinary user, and then stays. */
function podTemplate(app: string, { script = ":", container, spec }: PodOptions) {
  const command = ["sh", "-ec", `trap exit TERM; ${script}; sleep infinity & wait`];
  return {
    metadata: { labels: { app } },
    spec: {
      automountServiceAccountToken: false,
      securityContext: { runAsUser: 1000, runAsGroup: 1000, fsGroup: 2000 },
      containers: [{ name: "main", image: images.busybox, imagePullPolicy: "Never", command, ...container }],
      ...spec,
    },
  };
}

export function pod(name: string, options: PodOptions) {
  const { metadata, spec } = podTemplate(name, options);
  return { apiVersion: "v1", kind: "Pod", metadata: { name, namespace: appNamespace, ...metadata }, spec };
}

/** Of one pod. */
export function statefulSet(name: string, options: PodOptions, volumeClaimTemplates: object[]) {
  const template = podTemplate(name, options);
  return {
    ...named("apps/v1", "StatefulSet", name, appNamespace),
    spec: { replicas: 1, selector: { matchLabels: template.metadata.labels }, template, volumeClaimTemplates },
  };
}

export function claim(name: string) {
  return named("v1", "PersistentVolumeClaim", name, appNamespace);
}

export function claimSpec(storageClassName: string, storage: string, more: object = {}) {
  return { storageClassName, accessModes: ["ReadWriteOnce"], resources: { requests: { storage } }, ...more };
}

export function workObject({ name, namespace }: { name: string; namespace: string }) {
  return named("work.open-cluster-management.io/v1", "ManifestWork", name, namespace);
}
