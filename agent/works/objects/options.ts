import type {
  ConditionRule,
  FeedbackRule,
  IgnoreField,
  ManifestConfig,
  ResourceIdentifier,
} from "../../../api/kinds/manifest-work.ts";
import type { WorkSpec } from "../../../proto/generated/agent.ts";
import type { Address } from "./address.ts";

/** What a work's spec says about one object, beside its manifest. */
export interface ObjectOptions {
  strategy: string;
  fieldManager: string;
  force: boolean;
  ignoreFields: IgnoreField[];
  feedbackRules: FeedbackRule[];
  conditionRules: ConditionRule[];
  /** The object stays when the work lets it go. */
  keep: boolean;
}

/** `*` stands for any text. No regular expression, which a pattern with many stars could stall. */
export function matchesGlob(pattern: string, text: string): boolean {
  const [first = "", ...parts] = pattern.split("*");
  const last = parts.pop();
  if (last === undefined) return pattern === text;
  let position = text.startsWith(first) ? first.length : -1;
  for (const part of parts) {
    const found = position < 0 ? -1 : text.indexOf(part, position);
    position = found < 0 ? -1 : found + part.length;
  }
  return position >= 0 && text.slice(position).endsWith(last);
}

/** A namespace given for a cluster-scoped object is overlooked: missing an orphaning rule for it would destroy data. */
function identifies(
  { group = "", resource, namespace = "", name }: ResourceIdentifier,
  address: Address,
  same: (given: string, actual: string) => boolean,
): boolean {
  if (group !== address.group || resource !== address.resource) return false;
  return same(name, address.name) && (address.namespace === "" || same(namespace, address.namespace));
}

export function isNamedBy(rule: ResourceIdentifier, address: Address): boolean {
  return identifies(rule, address, (given, actual) => given === actual);
}

function isOrphaned({ deleteOption }: WorkSpec, address: Address): boolean {
  const policy = deleteOption?.propagationPolicy ?? "Foreground";
  if (policy !== "SelectivelyOrphan") return policy !== "Foreground";
  const rules = deleteOption?.selectivelyOrphans?.orphaningRules ?? [];
  return rules.some((rule) => isNamedBy(rule, address));
}

function strategyOptions({
  type = "Update",
  serverSideApply = {},
}: NonNullable<ManifestConfig["updateStrategy"]> = {}) {
  if (type !== "ServerSideApply") return { strategy: type, fieldManager: "work-agent", force: true, ignoreFields: [] };
  const { fieldManager = "work-agent", force = false, ignoreFields = [] } = serverSideApply;
  return { strategy: type, fieldManager, force, ignoreFields };
}

/** Each option comes from the first matching config that sets it. */
export function optionsFor(spec: WorkSpec, address: Address): ObjectOptions {
  const configs = spec.manifestConfigs.filter((config) => identifies(config.resourceIdentifier, address, matchesGlob));
  const strategy = strategyOptions(configs.find((config) => config.updateStrategy)?.updateStrategy);
  return {
    ...strategy,
    feedbackRules: configs.find((config) => config.feedbackRules?.length)?.feedbackRules ?? [],
    conditionRules: configs.find((config) => config.conditionRules?.length)?.conditionRules ?? [],
    keep: strategy.strategy === "ReadOnly" || isOrphaned(spec, address),
  };
}
