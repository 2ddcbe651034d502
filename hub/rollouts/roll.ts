import { createHash } from "node:crypto";
import { field } from "../../api/json.ts";
import { limits } from "../../api/limits.ts";

const markLength = 8;
/** Only the churn of a fleet's nodes under one revision can pass this, and then the oldest go. */
const maxFinished = 2 * limits.nodesPerHub;

/** 5,000 names would not fit in an annotation. Their marks take 40 KB. */
function markOf(node: string): string {
  return createHash("sha256").update(node).digest("base64url").slice(0, markLength);
}

function marksIn(text: unknown): Set<string> {
  return new Set(typeof text === "string" ? text.match(new RegExp(`.{${markLength}}`, "g")) : []);
}

/** A node that has finished, and the digest of the template with which it did. */
export type Finisher = [node: string, template?: string];

/** A digest, or "" where it is not known, and how many of the finished nodes in a row had it. */
type TemplateRun = [digest: string, nodes: number];

function templatesIn(runs: unknown): string[] {
  const isRun = (run: unknown): run is TemplateRun => Array.isArray(run) && run[1] >= 1 && run[1] <= maxFinished;
  const valid = Array.isArray(runs) ? runs.filter(isRun) : [];
  return valid.flatMap(([digest, length]) => Array.from({ length }, () => digest));
}

function runsOf(digests: Iterable<string>): TemplateRun[] {
  const runs: TemplateRun[] = [];
  for (const digest of digests) {
    const last = runs.at(-1);
    if (last?.[0] === digest) last[1]++;
    else runs.push([digest, 1]);
  }
  return runs;
}

/** What a rollout remembers beyond its works, which may be deleted. It is stored in an annotation of the rollout. */
export class Roll {
  readonly #rollout: string;
  readonly #pending: Set<string>;
  /** With the digest of each one's template. */
  readonly #finished: Map<string, string>;
  /** The template that `finished` is about. Empty under `once`, where finishing any is final. */
  readonly revision: string;
  /** Whether the rollout has ever had `maintenance`, and so may have requests. */
  readonly usesMaintenance: boolean;
  /** That of the rollout which it was written for. A restore gives the rollout another. */
  readonly uid: string | undefined;

  private constructor(stored: unknown) {
    this.#rollout = String(field(stored, "rollout"));
    this.#pending = marksIn(field(stored, "pending"));
    const templates = templatesIn(field(stored, "templates"));
    this.#finished = new Map([...marksIn(field(stored, "finished"))].map((mark, at) => [mark, templates[at] ?? ""]));
    this.revision = String(field(stored, "revision"));
    this.usesMaintenance = field(stored, "maintenance") === true;
    this.uid = field(stored, "uid") as string | undefined;
  }

  /** Undefined also for a roll that was copied from a rollout of another name. */
  static parse(rollout: string, text: string | undefined): Roll | undefined {
    try {
      const stored: unknown = JSON.parse(text ?? "null");
      return field(stored, "rollout") === rollout ? new Roll(stored) : undefined;
    } catch {
      return undefined;
    }
  }

  static take(rollout: string, present: readonly string[]): Roll {
    return new Roll({ rollout, revision: "", pending: present.map(markOf).join("") });
  }

  wasPresent(node: string): boolean {
    return this.#pending.has(markOf(node)) || this.hasFinished(node);
  }

  hasFinished(node: string): boolean {
    return this.#finished.has(markOf(node));
  }

  finishedWith(node: string): string | undefined {
    return this.#finished.get(markOf(node)) || undefined;
  }

  /** The text of the roll after these changes. Another revision begins with no node finished. */
  textWith(change: {
    uid?: string;
    revision: string;
    usesMaintenance: boolean;
    finished: readonly Finisher[];
  }): string {
    const kept = change.revision === this.revision ? [...this.#finished] : [];
    const added = change.finished.map(([node, template = ""]): [string, string] => [markOf(node), template]);
    const finished = new Map([...kept, ...added].slice(-maxFinished));
    return JSON.stringify({
      rollout: this.#rollout,
      uid: change.uid ?? this.uid,
      revision: change.revision,
      maintenance: this.usesMaintenance || change.usesMaintenance,
      pending: [...this.#pending].filter((mark) => !finished.has(mark)).join(""),
      finished: [...finished.keys()].join(""),
      templates: runsOf(finished.values()),
    });
  }
}
