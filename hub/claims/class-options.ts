import { provisioningAnnotations } from "../../api/claim-names.ts";
import { csiDriverName } from "../../api/csi-names.ts";
import type { SecretReference } from "../../api/encryption.ts";
import { ioLimitChecks } from "../../api/io-limits.ts";
import type { LvmLogicalVolume, LvmLogicalVolumeSpec } from "../../api/kinds/lvm-logical-volume.ts";
import { type LabelSelector, matchesSelector, parseSelector } from "../../api/label-selector.ts";
import { raid1, wantsMirror } from "../../api/mirrors.ts";
import { storageAnnotations } from "../../api/storage-names.ts";
import { messageOf } from "../../kube/log.ts";
import { type Claim, requestedBytes, type StorageClass } from "../../kube/volume-kinds.ts";
import { headerBytesFor, keySecretChecks, keySecretIn, keySecretProblems } from "./key-secret.ts";

/** What a StorageClass of ours asks for. */
export interface ClassOptions {
  storageClass: StorageClass;
  groupSelector: LabelSelector;
  thinPool: string | undefined;
  fsType: string;
  cleanup: LvmLogicalVolumeSpec["volumeCleanup"];
  zeroNewVolumes: boolean;
  /** Present if it encrypts. It may have placeholders. */
  keySecret?: SecretReference;
  mirrored: boolean;
}

const fsTypeParameter = "csi.storage.k8s.io/fstype";
const cleanups = ["RandomFillSinglePass", "RandomFillThreePass", "Discard"] as const;
const accessModes = ["ReadWriteOnce", "ReadWriteOncePod"];
/** mkfs.xfs refuses anything smaller. */
const smallestXfsBytes = 300n * 1024n * 1024n;
/** With the 4Ki sectors of an encrypted volume, mkfs.ext4 gives anything smaller no journal, and no growth adds one. */
const smallestEncryptedBytes = 8n * 1024n * 1024n;

function oneOf(allowed: readonly string[]): (value: string) => string | undefined {
  return (value) => (allowed.includes(value) ? undefined : `${JSON.stringify(value)} is none of ${allowed.join(", ")}`);
}

function selectorProblem(value: string): string | undefined {
  try {
    parseSelector(value);
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

function poolProblem(value: string): string | undefined {
  return /^[\w+][\w+.-]{0,126}$/.test(value) ? undefined : `${JSON.stringify(value)} is not a name that LVM accepts`;
}

const checks = new Map([
  ["volumeGroupSelector", selectorProblem],
  ["thinPool", poolProblem],
  [fsTypeParameter, oneOf(["ext4", "xfs"])],
  ["volumeCleanup", oneOf(cleanups)],
  ["zeroNewVolumes", oneOf(["true", "false"])],
  ...ioLimitChecks,
  ["encrypted", oneOf(["true", "false"])],
  ...keySecretChecks,
  ["raid", oneOf([raid1])],
]);

function problemsOf(parameters: Record<string, string>): string[] {
  const problems = Object.entries(parameters).flatMap(([name, value]) => {
    const check = checks.get(name);
    const problem = check ? check(value) : `it is unknown (there are ${[...checks.keys()].join(", ")})`;
    return problem ? [`parameter ${name}: ${problem}`] : [];
  });
  const discardsThin = parameters.thinPool !== undefined && parameters.volumeCleanup === "Discard";
  return discardsThin ? [...problems, "parameter volumeCleanup: Discard cannot be used with thinPool"] : problems;
}

/** The options, or what is wrong with them. */
export function optionsOf(storageClass: StorageClass): ClassOptions | string {
  const { parameters = {}, metadata } = storageClass;
  const problems = [...problemsOf(parameters), ...keySecretProblems(parameters)];
  if (problems.length > 0) return `StorageClass ${metadata.name}: ${problems.join("; ")}`;
  return {
    storageClass,
    groupSelector: parseSelector(parameters.volumeGroupSelector ?? ""),
    thinPool: parameters.thinPool,
    fsType: parameters[fsTypeParameter] ?? "ext4",
    cleanup: cleanups.find((each) => each === parameters.volumeCleanup),
    zeroNewVolumes: parameters.zeroNewVolumes !== "false",
    keySecret: keySecretIn(parameters),
    mirrored: parameters.raid === raid1,
  };
}

/** For a further volume of a bound claim. If its class is gone or another driver's, it is made like the one it has. */
export function optionsLike(
  storageClass: StorageClass | undefined,
  like: LvmLogicalVolume | undefined,
): ClassOptions | string {
  if (storageClass?.provisioner === csiDriverName) return optionsOf(storageClass);
  const { thin, volumeCleanup } = like?.spec ?? {};
  const parameters = {
    ...(thin && { thinPool: thin.poolName }),
    ...(volumeCleanup && { volumeCleanup }),
    ...(wantsMirror(like) && { raid: raid1 }),
  };
  return optionsOf({ metadata: { name: "" }, provisioner: csiDriverName, parameters });
}

/**
 * A filesystem never shows a pod what the extents held before. A raw device would, also where it has grown, so the
 * agent zeroes new space unless the mark is "false".
 */
export function zeroMark(claim: Claim, { zeroNewVolumes }: ClassOptions, isBlank: boolean): Record<string, string> {
  if (claim.spec.volumeMode !== "Block") return {};
  if (!zeroNewVolumes) return { [storageAnnotations.zero]: "false" };
  return isBlank ? { [storageAnnotations.zero]: "true" } : {};
}

/** As in Kubernetes, the empty name means no class. */
export function classNameOf({ metadata, spec }: Claim): string {
  return metadata.annotations?.[provisioningAnnotations.betaClass] ?? spec.storageClassName ?? "";
}

export function waitsForConsumer({ volumeBindingMode }: StorageClass): boolean {
  return volumeBindingMode === "WaitForFirstConsumer";
}

export function allowsNode({ allowedTopologies = [] }: StorageClass, labels: Record<string, string> = {}): boolean {
  return (
    allowedTopologies.length === 0 ||
    allowedTopologies.some(({ matchLabelExpressions = [] }) =>
      matchesSelector({ matchExpressions: matchLabelExpressions.map((each) => ({ ...each, operator: "In" })) }, labels),
    )
  );
}

/** What the claim asks for that a local volume cannot give. */
export function unsupportedIn(claim: Claim): string | undefined {
  const { accessModes: modes = [], selector } = claim.spec;
  const shared = modes.filter((mode) => !accessModes.includes(mode));
  const problems = [
    shared.length > 0 && `spec.accessModes: ${shared.join(", ")} is not supported, only ${accessModes.join(" and ")}`,
    selector && "spec.selector is not supported for a new volume: choose groups with the parameter volumeGroupSelector",
  ];
  return problems.filter(Boolean).join("; ") || undefined;
}

export function smallestFilesystemBytes({ fsType, keySecret }: ClassOptions): bigint {
  if (fsType === "xfs") return smallestXfsBytes;
  return keySecret ? smallestEncryptedBytes : 1n;
}

/** The size of a new volume for the claim, before it is rounded to extents. */
export function neededBytes(claim: Claim, options: ClassOptions): bigint {
  const least = claim.spec.volumeMode === "Block" ? 1n : smallestFilesystemBytes(options);
  return (requestedBytes(claim) > least ? requestedBytes(claim) : least) + headerBytesFor(options);
}
