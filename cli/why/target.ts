/** The kinds that `why` explains, each with its other names. A plural is taken too. */
const aliases = {
  pod: ["po"],
  claim: ["pvc", "persistentvolumeclaim"],
  pv: ["persistentvolume"],
  volume: ["llv", "lvmlogicalvolume"],
  snapshot: ["llvs", "lvmlogicalvolumesnapshot"],
  group: ["lvg", "lvmvolumegroup"],
  device: ["bd", "blockdevice", "disk"],
  store: ["backupstore"],
  backuppolicy: ["backuppolicies"],
  backup: ["volumebackup"],
  move: ["volumemove"],
  work: ["manifestwork"],
  rollout: ["noderollout"],
  pool: ["nodepool"],
  maintenance: ["nodemaintenance"],
  maintenancepolicy: ["maintenancepolicies"],
  node: ["no", "nodeagent", "agent"],
  deployment: ["deploy"],
  statefulset: ["sts"],
  daemonset: ["ds"],
  replicaset: ["rs"],
  job: [],
  cronjob: ["cj"],
};

export type WhyKind = keyof typeof aliases;

export interface Target {
  kind: WhyKind;
  name: string;
  namespace?: string;
}

export const whyKinds = Object.keys(aliases) as WhyKind[];
const namespacedKinds: readonly WhyKind[] = [
  "pod",
  "claim",
  "backuppolicy",
  "backup",
  "move",
  "work",
  "maintenance",
  "deployment",
  "statefulset",
  "daemonset",
  "replicaset",
  "job",
  "cronjob",
];

export function kindNamed(text: string): WhyKind | undefined {
  // As `kubectl get -o name` prints it, the kind has its API group behind it.
  const [word = ""] = text.toLowerCase().split(".");
  const called = (name: string): WhyKind | undefined =>
    whyKinds.find((kind) => [kind, ...aliases[kind]].includes(name));
  return called(word) ?? called(word.replace(/s$/, ""));
}

export function isName(text: string): boolean {
  return /^[a-z0-9][a-z0-9.-]{0,252}$/.test(text);
}

/** Reads KIND/NAME, or KIND/NAMESPACE/NAME as `status` prints it. */
export function parseTarget(text: string, givenNamespace?: string): Target {
  const [word = "", ...parts] = text.split("/");
  const kind = kindNamed(word);
  if (!kind || parts.length === 0) {
    throw new RangeError(
      `${JSON.stringify(text)} is not KIND/NAME or KIND NAME, with one of these kinds: ${whyKinds.join(", ")}`,
    );
  }
  const isNamespaced = namespacedKinds.includes(kind);
  if (parts.length > (isNamespaced ? 2 : 1)) throw new RangeError(`${JSON.stringify(text)} has a slash too many`);
  const [name = "", namespace = givenNamespace] = parts.reverse();
  const bad = [name, namespace].find((part) => part !== undefined && !isName(part));
  if (bad !== undefined) throw new RangeError(`${JSON.stringify(bad)} is not a valid name`);
  return { kind, name, ...(isNamespaced && { namespace }) };
}
