import { type Finding, truncate } from "../../../api/conditions.ts";
import { integerOf, isJsonMap, nestsDeeperThan, stringifyJson } from "../../../api/json.ts";
import type { FeedbackRule } from "../../../api/kinds/manifest-work.ts";
import type { AnyObject } from "../../../api/object.ts";
import { manifestConditions } from "../../../api/reasons/works.ts";
import type { ManifestReportFeedback as Feedback } from "../../../proto/generated/agent.ts";
import { ExpressionError, quoted } from "./evaluation.ts";
import { StepBudget, selectJsonPath } from "./json-path.ts";
import { groupKindOf } from "./object-status.ts";

export interface FeedbackOptions {
  /** Report maps, lists, fractions and multiple matches as JSON. */
  rawFeedbackJson: boolean;
}

type FeedbackPath = NonNullable<FeedbackRule["jsonPaths"]>[number];

const maxRawLength = 1024;
/** Spec and status share one etcd value. */
const maxBytesPerObject = 16 * 1024;
/** What a value's entry in the status takes beside its name and content. */
const bytesPerEntry = 56;

const wellKnown = new Map(
  Object.entries<Record<string, string>>({
    "Deployment.apps": {
      ReadyReplicas: ".status.readyReplicas",
      Replicas: ".status.replicas",
      AvailableReplicas: ".status.availableReplicas",
    },
    "DaemonSet.apps": {
      NumberReady: ".status.numberReady",
      DesiredNumberScheduled: ".status.desiredNumberScheduled",
      NumberAvailable: ".status.numberAvailable",
    },
    "Job.batch": { JobComplete: '.status.conditions[?(@.type=="Complete")].status', JobSucceeded: ".status.succeeded" },
    Pod: { PodReady: '.status.conditions[?(@.type=="Ready")].status', PodPhase: ".status.phase" },
  }),
);

function pathsOf(rule: FeedbackRule, object: AnyObject): FeedbackPath[] | undefined {
  if (rule.type !== "WellKnownStatus") return rule.jsonPaths ?? [];
  const known = wellKnown.get(groupKindOf(object));
  return known && Object.entries(known).map(([name, path]) => ({ name, path }));
}

/** With sorted keys, as Go writes a map. An object would put keys that are numbers first. */
function sortedJson(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(sortedJson).join(",")}]`;
  if (!isJsonMap(value)) return stringifyJson(value);
  const keys = Object.keys(value).sort((left, right) => Buffer.compare(Buffer.from(left), Buffer.from(right)));
  return `{${keys.map((key) => `${JSON.stringify(key)}:${sortedJson(value[key])}`).join(",")}}`;
}

/** Item by item, since a short path can match a large value many times over. */
function rawJson(values: readonly unknown[], budget: StepBudget): string {
  const items: string[] = [];
  let length = values.length > 1 ? values.length + 1 : 0;
  for (const value of values) {
    // Such nesting cannot fit, and could overflow the stack.
    if (nestsDeeperThan(value, maxRawLength / 2)) budget.spend(Number.POSITIVE_INFINITY);
    const json = stringifyJson(value);
    budget.spend(json.length >> 4);
    length += json.length;
    if (length > maxRawLength) throw new ExpressionError(`its JSON is past the limit of ${maxRawLength} characters`);
    items.push(sortedJson(value));
  }
  return values.length > 1 ? `[${items.join(",")}]` : items.join("");
}

function scalarOf(value: unknown): Omit<Feedback, "name"> | undefined {
  const integer = integerOf(value);
  if (integer !== undefined) return BigInt.asIntN(64, integer) === integer ? { integer: String(integer) } : undefined;
  if (typeof value === "string") return { string: value };
  return typeof value === "boolean" ? { boolean: value } : undefined;
}

/** Gathers one object's values, and what went wrong with the others. */
class FeedbackReader {
  readonly feedback = new Map<string, Feedback>();
  readonly problems = new Set<string>();
  readonly #paths = new Map<string, string>();
  readonly #budget = new StepBudget();
  readonly #object: AnyObject;
  readonly #options: FeedbackOptions;
  #bytes = 0;

  constructor(object: AnyObject, options: FeedbackOptions) {
    this.#object = object;
    this.#options = options;
  }

  add(wanted: FeedbackPath): void {
    try {
      this.#check(wanted);
      if (this.#paths.has(wanted.name)) return;
      this.#paths.set(wanted.name, wanted.path);
      const value = this.#read(wanted.path);
      if (value) this.#keep(wanted.name, value);
    } catch (error) {
      if (!(error instanceof ExpressionError)) throw error;
      this.problems.add(`${truncate(wanted.name, 100)} (${quoted(wanted.path)}): ${error.message}`);
    }
  }

  #check({ name, path, version }: FeedbackPath): void {
    if (name === "") throw new ExpressionError("it needs a name");
    if ((this.#paths.get(name) ?? path) !== path) throw new ExpressionError("an earlier path has the same name");
    const actual = this.#object.apiVersion?.split("/").at(-1);
    if (version && version !== actual) throw new ExpressionError(`it is for version ${version}, not ${actual}`);
  }

  #read(path: string): Omit<Feedback, "name"> | undefined {
    const values = selectJsonPath(path, this.#object, this.#budget).map(({ value }) => value);
    const { rawFeedbackJson } = this.#options;
    if (rawFeedbackJson && values.length > 1) return { jsonRaw: rawJson(values, this.#budget) };
    if (values[0] === undefined || values[0] === null) return undefined;
    const scalar = scalarOf(values[0]);
    if (scalar) return scalar;
    if (rawFeedbackJson) return { jsonRaw: rawJson(values, this.#budget) };
    throw new ExpressionError("only integers, strings and booleans are reported without --raw-feedback-json");
  }

  #keep(name: string, value: Omit<Feedback, "name">): void {
    const json = JSON.stringify([name, ...Object.values(value)]);
    this.#budget.spend(json.length >> 4);
    const bytes = this.#bytes + bytesPerEntry + Buffer.byteLength(json);
    if (bytes > maxBytesPerObject) {
      throw new ExpressionError(`the object's feedback would be past the limit of ${maxBytesPerObject / 1024} KiB`);
    }
    this.#bytes = bytes;
    this.feedback.set(name, { name, ...value });
  }
}

/** The values that the rules ask for, in their order, and the StatusFeedbackSynced condition. */
export function readFeedback(
  rules: readonly FeedbackRule[],
  object: AnyObject,
  options: FeedbackOptions,
): { feedback: Feedback[]; condition: Finding } {
  if (rules.length === 0)
    return { feedback: [], condition: manifestConditions.feedbackSynced.make(true, "NoStatusFeedbackSynced", "") };
  const reader = new FeedbackReader(object, options);
  for (const rule of rules) {
    const paths = pathsOf(rule, object);
    if (!paths) reader.problems.add(`WellKnownStatus has no values for ${groupKindOf(object)}; use JSONPaths`);
    for (const path of paths ?? []) reader.add(path);
  }
  const problems = truncate([...reader.problems].join("; "));
  const reason = problems ? "StatusFeedbackSyncFailed" : "StatusFeedbackSynced";
  return {
    feedback: [...reader.feedback.values()],
    condition: manifestConditions.feedbackSynced.make(!problems, reason, problems),
  };
}
