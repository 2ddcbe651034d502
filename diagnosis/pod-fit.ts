import { type LabelSelector, matchesSelector } from "../api/label-selector.ts";
import { objectKey } from "../api/object.ts";
import type { Node } from "../kube/nodes.ts";
import { fitsNode } from "../kube/scheduling.ts";
import type { Pod } from "../kube/workload-kinds.ts";

// The scheduler's rules that depend on other pods: requests, host ports, pod affinity and spread.

type Amounts = Record<string, string>;

interface Container {
  restartPolicy?: string;
  resources?: { requests?: Amounts; limits?: Amounts };
  ports?: { hostPort?: number; protocol?: string }[];
}

interface PodTerm {
  topologyKey: string;
  labelSelector?: LabelSelector;
  namespaces?: string[];
  namespaceSelector?: LabelSelector;
}

interface PodTerms {
  requiredDuringSchedulingIgnoredDuringExecution?: PodTerm[];
}

interface Spread {
  topologyKey: string;
  maxSkew: number;
  whenUnsatisfiable: string;
  labelSelector?: LabelSelector;
  minDomains?: number;
  nodeAffinityPolicy?: string;
  nodeTaintsPolicy?: string;
}

/** A pod as the API server has it, with the fields that the scheduler reads. */
export interface ScheduledPod extends Pod {
  spec: Omit<Pod["spec"], "containers"> & {
    nodeName?: string;
    containers: Container[];
    initContainers?: Container[];
    overhead?: Amounts;
    resources?: { requests?: Amounts };
    affinity?: { podAffinity?: PodTerms; podAntiAffinity?: PodTerms };
    topologySpreadConstraints?: Spread[];
  };
}

/** Where a pod would be put. */
export interface Surroundings {
  node: Node;
  /** Empty until a kubelet has reported, and then no request is checked. */
  allocatable: Amounts;
  /** Without the pod itself: at least the unfinished pods of the node, and those of the pod's namespace. */
  others: readonly ScheduledPod[];
  nodes: ReadonlyMap<string, Node>;
}

const scales: Record<string, number> = { n: 1e-9, u: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18 };

/** In thousandths, so that shares of a core add up exactly. */
function amountOf(quantity = "0"): number {
  const [, digits = quantity, prefix = "", binary] = /^(.*\d)([numkKMGTPE])(i)?$/.exec(quantity) ?? [];
  const scale = binary ? 1024 ** ("KMGTPE".indexOf(prefix) + 1) : (scales[prefix] ?? 1);
  return Math.round(Number(digits) * scale * 1000);
}

/** A template has not been given the defaults of a pod, by which a limit stands for a missing request. */
function requestsOf({ resources }: Container): Amounts {
  return { ...resources?.limits, ...resources?.requests };
}

function requestOf({ spec }: ScheduledPod, resource: string): number {
  if (resource === "pods") return amountOf("1");
  const of = (container: Container): number => amountOf(requestsOf(container)[resource]);
  let [sidecars, peak] = [0, 0];
  for (const each of spec.initContainers ?? []) {
    peak = Math.max(peak, sidecars + of(each));
    if (each.restartPolicy === "Always") sidecars += of(each);
  }
  const running = spec.containers.reduce((sum, each) => sum + of(each), sidecars);
  return Math.max(running, peak, amountOf(spec.resources?.requests?.[resource])) + amountOf(spec.overhead?.[resource]);
}

function neighboursIn({ node, others }: Surroundings): ScheduledPod[] {
  return others.filter(({ spec }) => spec.nodeName === node.metadata.name);
}

function lackOfResources(pod: ScheduledPod, around: Surroundings): string | undefined {
  if (Object.keys(around.allocatable).length === 0) return undefined;
  const { containers, initContainers = [], resources } = pod.spec;
  const named = [...[...containers, ...initContainers].map(requestsOf), resources?.requests ?? {}];
  const all = [pod, ...neighboursIn(around)];
  const short = ["pods", ...named.flatMap(Object.keys)].find(
    (name) =>
      requestOf(pod, name) > 0 &&
      all.reduce((sum, each) => sum + requestOf(each, name), 0) > amountOf(around.allocatable[name]),
  );
  return short && (short === "pods" ? "it takes no more pods" : `it has too little ${short} left`);
}

function hostPortsOf({ spec }: ScheduledPod): string[] {
  const ports = spec.containers.flatMap(({ ports = [] }) => ports);
  return ports.flatMap(({ hostPort, protocol = "TCP" }) => (hostPort ? `${hostPort}/${protocol}` : []));
}

function takenPort(pod: ScheduledPod, around: Surroundings): string | undefined {
  const taken = new Set(neighboursIn(around).flatMap(hostPortsOf));
  const port = hostPortsOf(pod).find((each) => taken.has(each));
  return port && `host port ${port} is taken`;
}

/** Namespaces' labels are not read, so a selector of them is taken to match all. */
function selects(owner: ScheduledPod, term: PodTerm, { metadata }: ScheduledPod): boolean {
  const namespaces: (string | undefined)[] = term.namespaces?.length ? term.namespaces : [owner.metadata.namespace];
  const isInScope = term.namespaceSelector !== undefined || namespaces.includes(metadata.namespace);
  return isInScope && matchesSelector(term.labelSelector, metadata.labels);
}

function domainOf(node: Node | undefined, key: string): string | undefined {
  return node?.metadata.labels?.[key];
}

function isBeside({ node, nodes }: Surroundings, { spec }: ScheduledPod, key: string): boolean {
  return domainOf(node, key) !== undefined && domainOf(node, key) === domainOf(nodes.get(spec.nodeName ?? ""), key);
}

function termsOf({ spec }: ScheduledPod, kind: "podAffinity" | "podAntiAffinity"): PodTerm[] {
  return spec.affinity?.[kind]?.requiredDuringSchedulingIgnoredDuringExecution ?? [];
}

function repulsion(pod: ScheduledPod, around: Surroundings): string | undefined {
  const repels = (owner: ScheduledPod, other: ScheduledPod, placed: ScheduledPod): boolean =>
    termsOf(owner, "podAntiAffinity").some(
      (term) => selects(owner, term, other) && isBeside(around, placed, term.topologyKey),
    );
  const rival = around.others.find((other) => repels(pod, other, other) || repels(other, pod, other));
  return rival && `anti-affinity keeps it away from pod ${objectKey(rival.metadata)}`;
}

function missingCompany(pod: ScheduledPod, around: Surroundings): string | undefined {
  const isMet = termsOf(pod, "podAffinity").every((term) => {
    const matching = around.others.filter((other) => selects(pod, term, other));
    // The first pod of a set that keeps together may go anywhere.
    if (matching.length === 0) return selects(pod, term, pod) && domainOf(around.node, term.topologyKey) !== undefined;
    return matching.some((other) => isBeside(around, other, term.topologyKey));
  });
  return isMet ? undefined : "no pod that its affinity requires is near";
}

function countsFor(pod: ScheduledPod, spread: Spread, node: Node): boolean {
  const { nodeSelector, affinity, tolerations } = pod.spec;
  const placement = {
    ...(spread.nodeAffinityPolicy !== "Ignore" && { nodeSelector, affinity }),
    tolerations: spread.nodeTaintsPolicy === "Honor" ? tolerations : [{ operator: "Exists" }],
  };
  return domainOf(node, spread.topologyKey) !== undefined && fitsNode(placement, node);
}

function isSkewed(pod: ScheduledPod, spread: Spread, { node, nodes, others }: Surroundings): boolean {
  const { topologyKey, labelSelector, maxSkew, minDomains = 1 } = spread;
  const eligible = new Set([...nodes.values()].filter((each) => countsFor(pod, spread, each)));
  const counts = new Map([...eligible].map((each) => [domainOf(each, topologyKey), 0]));
  for (const other of others.filter((each) => selects(pod, { topologyKey, labelSelector }, each))) {
    const host = nodes.get(other.spec.nodeName ?? "");
    const domain = domainOf(host, topologyKey);
    if (host && eligible.has(host)) counts.set(domain, (counts.get(domain) ?? 0) + 1);
  }
  const here = counts.get(domainOf(node, topologyKey));
  const least = counts.size < minDomains ? 0 : Math.min(...counts.values());
  return here === undefined || here + Number(matchesSelector(labelSelector, pod.metadata.labels)) - least > maxSkew;
}

function skew(pod: ScheduledPod, around: Surroundings): string | undefined {
  const broken = pod.spec.topologySpreadConstraints?.find(
    (spread) => spread.whenUnsatisfiable === "DoNotSchedule" && isSkewed(pod, spread, around),
  );
  return broken && `its spread over ${broken.topologyKey} forbids it`;
}

/** Why the scheduler would not put the pod there, short of preempting others. `fitsNode` has the other rules. */
export function whyCrowdedOut(pod: ScheduledPod, around: Surroundings): string | undefined {
  return (
    lackOfResources(pod, around) ??
    takenPort(pod, around) ??
    repulsion(pod, around) ??
    missingCompany(pod, around) ??
    skew(pod, around)
  );
}
