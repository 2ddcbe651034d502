import { volumeAttributes } from "../../api/csi-names.ts";
import { isLuks, luksHeaderBytes, type SecretReference } from "../../api/encryption.ts";
import type { Claim, PersistentVolume } from "../../kube/volume-kinds.ts";

// The parameters of an encrypted StorageClass, and what they put on a PersistentVolume. The hub never reads the Secret.

const secretParameters = {
  name: "csi.storage.k8s.io/node-stage-secret-name",
  namespace: "csi.storage.k8s.io/node-stage-secret-namespace",
} as const;
const parts = ["name", "namespace"] as const;
/** Classes that were written for other drivers have these too. One Secret serves all of the kubelet's calls. */
const repeats = ["expand", "publish"].flatMap((call) =>
  parts.map((part) => ({ parameter: `csi.storage.k8s.io/node-${call}-secret-${part}`, of: secretParameters[part] })),
);

type Part = (typeof parts)[number];
type Parameters = Record<string, string>;

const placeholder = /\$\{([^}]*)\}/g;
const annotationPlaceholder = /^pvc\.annotations\['([^']+)'\]$/;
const label = "[a-z0-9]([a-z0-9-]*[a-z0-9])?";
const shapes = {
  name: new RegExp(`^(?=.{1,253}$)${label}(\\.${label})*$`),
  namespace: new RegExp(`^(?=.{1,63}$)${label}$`),
};
/** As Kubernetes has it, a claim's author never chooses the namespace. */
const placeholders = { name: ["pv.name", "pvc.namespace", "pvc.name"], namespace: ["pv.name", "pvc.namespace"] };

function templateProblem(part: Part, template: string): string | undefined {
  const isKnown = (name: string): boolean =>
    placeholders[part].includes(name) || (part === "name" && annotationPlaceholder.test(name));
  const unknown = [...template.matchAll(placeholder)].find(([, name = ""]) => !isKnown(name));
  if (unknown) return `${unknown[0]} is none of ${placeholders[part].map((name) => `\${${name}}`).join(", ")}`;
  return shapes[part].test(template.replace(placeholder, "a"))
    ? undefined
    : `${JSON.stringify(template)} is not a Secret's ${part}`;
}

/** For each parameter, what is wrong with a value of it. */
export const keySecretChecks: [string, (value: string) => string | undefined][] = [
  ...parts.map((part): (typeof keySecretChecks)[number] => [
    secretParameters[part],
    (value) => templateProblem(part, value),
  ]),
  ...repeats.map(({ parameter }): (typeof keySecretChecks)[number] => [parameter, () => undefined]),
];

/** What is wrong with the parameters together. A Secret without `encrypted` would leave data plain against its owner's belief. */
export function keySecretProblems(parameters: Parameters): string[] {
  const isWanted = parameters.encrypted === "true";
  const unpaired = Object.values(secretParameters).filter((name) => isWanted !== (parameters[name] !== undefined));
  const differing = repeats.filter(({ parameter, of }) => (parameters[parameter] ?? parameters[of]) !== parameters[of]);
  return [
    ...unpaired.map(
      (name) => `parameter ${name}: it ${isWanted ? "is needed" : "can only be used"} with encrypted: "true"`,
    ),
    ...differing.map(({ parameter, of }) => `parameter ${parameter}: it must be left out, or be the same as ${of}`),
  ];
}

/** Undefined for a class that does not encrypt. The name and the namespace may have placeholders. */
export function keySecretIn(parameters: Parameters): SecretReference | undefined {
  const [name, namespace] = parts.map((part) => parameters[secretParameters[part]]);
  return parameters.encrypted === "true" && name && namespace ? { name, namespace } : undefined;
}

export function hasPlaceholder(template: string): boolean {
  return template.includes("${");
}

/** The Secret of one claim, or why the class gives it none. */
export function keySecretFor(template: SecretReference, { metadata }: Claim, pvName: string): SecretReference | string {
  const values: Record<string, string | undefined> = {
    "pv.name": pvName,
    "pvc.name": metadata.name,
    "pvc.namespace": metadata.namespace,
  };
  const fill = (text: string): string =>
    text.replace(placeholder, (whole, name: string) => {
      const annotation = annotationPlaceholder.exec(name)?.[1];
      return (annotation === undefined ? values[name] : metadata.annotations?.[annotation]) ?? whole;
    });
  const secret = { name: fill(template.name), namespace: fill(template.namespace) };
  const wrong = parts.find((part) => !shapes[part].test(secret[part]));
  if (!wrong) return secret;
  const why = hasPlaceholder(secret[wrong]) ? "needs an annotation that the claim lacks" : `is not a Secret's ${wrong}`;
  return `the StorageClass's parameter ${secretParameters[wrong]} gives ${JSON.stringify(secret[wrong])}, which ${why}`;
}

export function headerBytesFor({ keySecret }: { keySecret?: SecretReference }): bigint {
  return keySecret ? luksHeaderBytes : 0n;
}

type CsiSource = NonNullable<PersistentVolume["spec"]["csi"]>;

/** None of this can be added later. A publish needs the Secret only to stage a volume again whose fence was lifted. */
export function encryptedWith(secret: SecretReference | undefined, source: CsiSource): CsiSource {
  if (!secret) return source;
  return {
    ...source,
    volumeAttributes: { ...source.volumeAttributes, [volumeAttributes.encrypted]: "true" },
    nodeStageSecretRef: secret,
    nodePublishSecretRef: secret,
    nodeExpandSecretRef: secret,
  };
}

/** Data is copied as it lies on the disk, so nothing encrypts or decrypts it on the way. */
export function encryptionMismatch(sourceIsEncrypted: boolean, targetIsEncrypted: boolean): string | undefined {
  if (sourceIsEncrypted === targetIsEncrypted) return undefined;
  return sourceIsEncrypted
    ? 'is encrypted, so the claim needs a StorageClass with encrypted: "true"'
    : 'is not encrypted, so the claim needs a StorageClass without encrypted: "true"';
}

/** An agent that reports no content is of a release that ignores the Secret, and would give the pod a plain volume. */
export function wouldStayPlain(
  status: { content?: string } | undefined,
  options: { keySecret?: SecretReference },
): boolean {
  return options.keySecret !== undefined && status?.content === undefined;
}

/** For old data that a claim is to adopt. `content` is its tag, and says nothing of a volume that was never used. */
export function adoptionMismatch(
  content: string | undefined,
  options: { keySecret?: SecretReference },
): string | undefined {
  if (!content || content === "formatting") return undefined;
  return encryptionMismatch(isLuks(content), options.keySecret !== undefined);
}
