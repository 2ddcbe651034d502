import { truncate } from "../api/conditions.ts";
import { apiVersionOf, type KubeObject, type Resource, timestamp } from "../api/object.ts";
import { events } from "./built-in.ts";
import type { KubeClient } from "./client.ts";
import type { Scope } from "./scope.ts";

export interface EventNote {
  type: "Normal" | "Warning";
  reason: string;
  message: string;
}

/** Events are a courtesy: a failure to write one is logged and not retried. */
export async function recordEvent(
  { scope, client }: { scope: Scope; client: KubeClient },
  resource: Resource<KubeObject>,
  about: KubeObject,
  note: EventNote,
): Promise<void> {
  const { name, namespace, uid } = about.metadata;
  const now = timestamp(scope.clock.now());
  try {
    await client.create(events, {
      metadata: { name: `${uid}.${crypto.randomUUID().slice(0, 13)}`, namespace: namespace ?? "default" },
      involvedObject: { apiVersion: apiVersionOf(resource), kind: resource.kind, name, namespace, uid },
      ...note,
      message: truncate(note.message),
      source: { component: "nodeward" },
      firstTimestamp: now,
      lastTimestamp: now,
      count: 1,
    });
  } catch (err) {
    scope.log.debug({ err, name, namespace }, "event not recorded");
  }
}
