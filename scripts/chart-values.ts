import { z } from "zod";

/** The chart's values.schema.json. It is strict, so that a mistyped value is refused and not ignored. */

const text = z.string();
const word = z.string().min(1);
const dnsLabel = z.string().regex(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/);
const port = z.int().min(1).max(65_535);
const positive = z.int().min(1).max(86_400);
const path = z.string().regex(/^\//);
const texts = z.record(z.string(), z.string());
/** Passed on as it is, for the API server to check. */
const passedOn = z.record(z.string(), z.unknown());
const switches = z.strictObject({ crds: z.boolean(), controllers: z.boolean() });
const auto = z.union([z.boolean(), z.literal("auto")]);

const storageClass = z.strictObject({
  name: z.string().regex(/^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/),
  default: z.boolean().optional(),
  labels: texts.optional(),
  annotations: texts.optional(),
  // YAML reads a bare `true` or `500` as no string, and the template makes one of it.
  parameters: z.record(z.string(), z.union([text, z.boolean(), z.int()])).optional(),
  reclaimPolicy: z.enum(["Delete", "Retain"]).optional(),
  volumeBindingMode: z.enum(["WaitForFirstConsumer", "Immediate"]).optional(),
  allowVolumeExpansion: z.boolean().optional(),
  mountOptions: z.array(word).optional(),
  allowedTopologies: z.array(passedOn).optional(),
});

const subjects = z.array(
  z.union([
    z.strictObject({ kind: z.enum(["User", "Group"]), name: word, apiGroup: word.optional() }),
    z.strictObject({ kind: z.literal("ServiceAccount"), name: word, namespace: dnsLabel }),
  ]),
);

const pod = {
  image: z.strictObject({
    repository: word,
    tag: z.union([text, z.int().min(0).max(999_999)]),
    pullPolicy: z.enum(["Always", "IfNotPresent", "Never"]),
  }),
  resources: passedOn.optional(),
  priorityClassName: text.optional(),
  nodeSelector: texts.optional(),
  tolerations: z.array(passedOn).optional(),
  nodeAffinity: passedOn.optional(),
  probes: z.strictObject({
    periodSeconds: positive,
    timeoutSeconds: positive,
    failureThreshold: positive,
    startupSeconds: positive,
  }),
  podLabels: texts,
  podAnnotations: texts,
  extraArgs: z.array(word),
  extraEnv: z.array(passedOn),
  extraVolumes: z.array(z.looseObject({ name: dnsLabel })),
  extraVolumeMounts: z.array(z.looseObject({ name: dnsLabel, mountPath: path })),
};

const values = z.strictObject({
  works: switches,
  storage: switches,
  maintenance: switches,
  imagePullSecrets: z.array(z.strictObject({ name: word })),
  commonLabels: texts,
  openShift: auto,
  logLevel: z.enum(["debug", "info", "warn", "error"]),
  listenHost: z.enum(["0.0.0.0", "[::]"]),
  hub: z.strictObject({
    ...pod,
    replicas: z.int().min(0).max(9),
    id: text,
    tls: z.strictObject({ secretName: text, names: z.array(word) }),
    service: z.strictObject({ type: z.enum(["ClusterIP", "NodePort", "LoadBalancer"]), port, annotations: texts }),
    antiAffinity: z.enum(["preferred", "required", "none"]),
    topologySpreadConstraints: z.array(passedOn),
  }),
  agent: z.strictObject({
    ...pod,
    hubAddress: z.string().regex(/^((\[[0-9a-fA-F:.]+\]|[\w.-]+):[0-9]+)?$/),
    workNamespaces: z.array(dnsLabel).meta({ uniqueItems: true }),
    clusterWideRights: z.boolean(),
    // YAML reads a bare `off` as false.
    evictionGracePeriod: z.union([z.string().regex(/^(off|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$/), z.literal(false)]),
    csi: z.boolean(),
    hostNetwork: z.boolean(),
    httpPort: port,
    movePort: port,
    reboot: z.strictObject({ enabled: auto, command: z.array(word).min(1) }),
    hostPaths: z.strictObject({
      root: path,
      dev: path,
      udev: path,
      lvmLocks: path,
      lvmRun: path,
      lvmBackups: path,
      kubelet: path,
      cgroup: path,
      fileDevices: path,
    }),
    maxUnavailable: z.union([positive, z.string().regex(/^([1-9][0-9]?|100)%$/)]),
  }),
  monitoring: z.strictObject({ podMonitors: z.boolean(), alerts: z.boolean(), dashboard: z.boolean(), labels: texts }),
  storageClasses: z.array(storageClass),
  roles: z.strictObject({ viewers: subjects, operators: subjects }),
  flowControl: z.strictObject({ enabled: z.boolean(), agentShares: z.int().min(1).max(10_000) }),
  networkPolicy: z.strictObject({
    enabled: z.boolean(),
    hubFrom: z.array(passedOn),
    metricsFrom: z.array(passedOn),
    egress: z.array(passedOn),
  }),
  extraObjects: z.array(z.union([word, z.looseObject({ apiVersion: word, kind: word, metadata: passedOn })])),
  // A chart that has this one as a dependency shares all of its own.
  global: z.looseObject({
    imageRegistry: z
      .string()
      .regex(/^([\w.-]+(:[0-9]+)?(\/[\w.-]+)*\/?)?$/)
      .optional(),
  }),
});

export function valuesSchema(): object {
  return z.toJSONSchema(values, { target: "draft-7" });
}
