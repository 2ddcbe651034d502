import { createHash } from "node:crypto";
import { field } from "../../api/json.ts";
import { limits } from "../../api/limits.ts";

const hashLength = 8;
/** Only the churn of a fleet's nodes under one revision can pass this, and then the oldest go. */
const maxFinished = 2 * limits.nodesPerHub;

/** 5,000 names would not fit in an annotation. Their hashes take 40 KB. */
function hashOf(node: string): string {
  return createHash("sha256").update(node).digest("base64url").slice(0, hashLength);
}

function hashesIn(text: unknown): Set<string> {
  return new Set(typeof text === "string" ? text.match(new RegExp(`.{${hashLength}}`, "g")) : []);
}

/** A node that has finished, and the digest of the template with which it did. */
export type FinishedNode = [node: string, template?: string];

/** A digest, or "" where it is not known, and how many of the finished nodes in a row had it. */
type DigestCount = [digest: string, nodes: number];

function templatesIn(counts: unknown): string[] {
  const isCount = (count: unknown): count is DigestCount =>
    Array.isArray(count) && count[1] >= 1 && count[1] <= maxFinished;
  const valid = Array.isArray(counts) ? counts.filter(isCount) : [];
  return valid.flatMap(([digest, length]) => Array.from({ length }, () => digest));
}

function countsOf(digests: Iterable<string>): DigestCount[] {
  const counts: DigestCount[] = [];
  for (const digest of digests) {
    const last = counts.at(-1);
    if (last?.[0] === digest) last[1]++;
    else counts.push([digest, 1]);
  }
  return counts;
}

/** What a rollout remembers beyond its works, which may be deleted. It is stored in `nodeward.dev/roll`. */
export class Checkpoint {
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
    this.#pending = hashesIn(field(stored, "pending"));
    const templates = templatesIn(field(stored, "templates"));
    this.#finished = new Map([...hashesIn(field(stored, "finished"))].map((hash, at) => [hash, templates[at] ?? ""]));
    this.revision = String(field(stored, "revision"));
    this.usesMaintenance = field(stored, "maintenance") === true;
    this.uid = field(stored, "uid") as string | undefined;
  }

  /** Undefined also for a checkpoint that was copied from a rollout of another name. */
  static parse(rollout: string, text: string | undefined): Checkpoint | undefined {
    try {
      const stored: unknown = JSON.parse(text ?? "null");
      return field(stored, "rollout") === rollout ? new Checkpoint(stored) : undefined;
    } catch {
      return undefined;
    }
  }

  static create(rollout: string, present: readonly string[]): Checkpoint {
    return new Checkpoint({ rollout, revision: "", pending: present.map(hashOf).join("") });
  }

  wasPresent(node: string): boolean {
    return this.#pending.has(hashOf(node)) || this.hasFinished(node);
  }

  hasFinished(node: string): boolean {
    return this.#finished.has(hashOf(node));
  }

  finishedWith(node: string): string | undefined {
    return this.#finished.get(hashOf(node)) || undefined;
  }

  /** The text of the checkpoint after these changes. Another revision begins with no node finished. */
  textWith(change: {
    uid?: string;
    revision: string;
    usesMaintenance: boolean;
    finished: readonly FinishedNode[];
  }): string {
    const kept = change.revision === this.revision ? [...this.#finished] : [];
    const added = change.finished.map(([node, template = ""]): [string, string] => [hashOf(node), template]);
    const finished = new Map([...kept, ...added].slice(-maxFinished));
    return JSON.stringify({
      rollout: this.#rollout,
      uid: change.uid ?? this.uid,
      revision: change.revision,
      maintenance: this.usesMaintenance || change.usesMaintenance,
      pending: [...this.#pending].filter((hash) => !finished.has(hash)).join(""),
      finished: [...finished.keys()].join(""),
      templates: countsOf(finished.values()),
    });
  }
}
