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
};

const values = z.strictObject({
  works: switches,
  storage: switches,
  maintenance: switches,
  imagePullSecrets: z.array(z.strictObject({ name: word })),
  logLevel: z.enum(["debug", "info", "warn", "error"]),
  listenHost: z.enum(["0.0.0.0", "[::]"]),
  hub: z.strictObject({
    ...pod,
    replicas: z.int().min(0).max(9),
    id: text,
    tls: z.strictObject({ secretName: text, names: z.array(word) }),
    service: z.strictObject({ type: z.enum(["ClusterIP", "NodePort", "LoadBalancer"]), port, annotations: texts }),
    antiAffinity: z.enum(["preferred", "required", "none"]),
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
    reboot: z.strictObject({ enabled: z.union([z.boolean(), z.literal("auto")]), command: z.array(word).min(1) }),
    hostPaths: z.strictObject({
      root: path,
      dev: path,
      udev: path,
      lvmLocks: path,
      lvmRun: path,
      lvmBackups: path,
      kubelet: path,
      fileDevices: path,
    }),
    maxUnavailable: z.union([positive, z.string().regex(/^([1-9][0-9]?|100)%$/)]),
  }),
  monitoring: z.strictObject({ podMonitors: z.boolean(), alerts: z.boolean(), dashboard: z.boolean(), labels: texts }),
  // Helm adds it when the chart is another's dependency.
  global: passedOn.optional(),
});

export function valuesSchema(): object {
  return z.toJSONSchema(values, { target: "draft-7" });
}
