import type { NodeMaintenance } from "../../api/kinds/node-maintenance.ts";
import { nodeMaintenances } from "../../api/resources.ts";
import { type EventNote, recordEvent } from "../../kube/events.ts";
import type { HubContext } from "../context.ts";

/** Writes each request's events in order. The next step waits for a warning, but not for a mere change of phase. */
export function eventLog(context: HubContext): (request: NodeMaintenance, note: EventNote) => Promise<void> {
  const latest = new Map<string | undefined, Promise<void>>();
  return async (request, note) => {
    const { uid } = request.metadata;
    const write = (): Promise<void> => recordEvent(context, nodeMaintenances, request, note);
    const written = latest.get(uid)?.then(write) ?? write();
    latest.set(uid, written);
    context.scope.spawn("event", async () => {
      await written;
      if (latest.get(uid) === written) latest.delete(uid);
    });
    if (note.type === "Warning") await written;
  };
}
