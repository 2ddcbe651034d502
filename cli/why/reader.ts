import { truncate } from "../../api/conditions.ts";
import type { KubeObject, ObjectName, Resource } from "../../api/object.ts";
import { failedRunOf, type WholePod } from "../../diagnosis/pods.ts";
import { hasCode, ignoring } from "../../kube/api-error.ts";
import { events } from "../../kube/built-in.ts";
import type { KubeClient, Selection } from "../../kube/client.ts";
import { messageOf } from "../../kube/log.ts";
import { pods } from "../../kube/workload-kinds.ts";
import { isName } from "./target.ts";

export const wholePods: Resource<WholePod> = { ...pods, trim: undefined, objectType: undefined };

/** The API server asks the node, which may be dead. */
const logTimeoutMs = 5000;

interface Event extends KubeObject {
  reason?: string;
  message?: string;
  lastTimestamp?: string | null;
}

/** Reads each thing once, however many links lead to it, and keeps a note of what it was refused. */
export class Reader {
  /** What could not be read. A cause may lie there. */
  readonly unread = new Set<string>();
  readonly #client: KubeClient;
  readonly #answers = new Map<string, Promise<unknown>>();

  constructor(client: KubeClient) {
    this.#client = client;
  }

  /** A spec may name nothing, or what no object could be called. */
  async get<T extends KubeObject>(
    resource: Resource<T>,
    { name, namespace }: Partial<ObjectName>,
  ): Promise<T | undefined> {
    if (name === undefined || !isName(name)) return undefined;
    return this.#once([resource.plural, namespace, name], () => this.#client.get(resource, { name, namespace }));
  }

  /** A kind that the cluster lacks has no objects. */
  list<T extends KubeObject>(resource: Resource<T>, selection: Selection = {}): Promise<T[]> {
    const trimmed = (object: T): T => ({ ...object, metadata: { ...object.metadata, managedFields: undefined } });
    return this.#once([resource.plural, selection], async () => {
      return (await ignoring([404], this.#client.list(resource, selection, trimmed)))?.items ?? [];
    });
  }

  /** For a list that would only add to an inspection. */
  async lookFor<T extends KubeObject>(resource: Resource<T>, selection: Selection = {}): Promise<T[]> {
    return (await this.ifAllowed(this.list(resource, selection))) ?? [];
  }

  async ifAllowed<T>(reading: Promise<T>): Promise<T | undefined> {
    try {
      return await reading;
    } catch (error) {
      if (!hasCode(error, 403)) throw error;
      this.unread.add(messageOf(error));
      return undefined;
    }
  }

  /** The object's last Warning, for kinds that tell of their trouble in no other way. */
  async lastWarning({ metadata: { uid, namespace = "default" } }: KubeObject): Promise<string[]> {
    const selection = { namespace, fieldSelector: `involvedObject.uid=${uid},type=Warning` };
    const timeOf = (event: Event): string => event.lastTimestamp ?? event.metadata.creationTimestamp ?? "";
    const all: Event[] = await this.lookFor(events, selection);
    const last = [...all].sort((left, right) => timeOf(left).localeCompare(timeOf(right))).slice(-1);
    return last.map((event) => `last warning, at ${timeOf(event)}: ${event.reason}: ${event.message}`);
  }

  /** The last line in the log of a container that failed and left no termination message, as most do. */
  async lastWords(pod: WholePod): Promise<string[]> {
    const run = failedRunOf(pod);
    if (!run || run.end.message) return [];
    const query = { container: run.container, previous: String(run.previous), tailLines: "10" };
    let last = "";
    try {
      for await (const line of this.#client.logOf(pod.metadata, query, logTimeoutMs)) last = line.trim() || last;
    } catch (error) {
      return [`its log could not be read: ${messageOf(error)}`];
    }
    return last ? [`last line of its log: ${truncate(last)}`] : [];
  }

  #once<T>(question: unknown[], ask: () => Promise<T>): Promise<T> {
    const key = JSON.stringify(question);
    if (!this.#answers.has(key)) this.#answers.set(key, ask());
    return this.#answers.get(key) as Promise<T>;
  }
}
