import { status } from "@grpc/grpc-js";
import { formatDuration } from "../api/duration.ts";
import { hubNames } from "../api/hub-names.ts";
import { ignoring } from "../kube/api-error.ts";
import { type Lease, leases } from "../kube/built-in.ts";
import type { KubeClient } from "../kube/client.ts";
import { messageOf } from "../kube/log.ts";
import type { Connection } from "./connection.ts";
import { HubError, withHub } from "./status/status-client.ts";

/** Whether a hub is at work. What objects' statuses say is worth little without one. */
export interface HubHealth {
  state: "up" | "down" | "unknown";
  message: string;
}

/** The Lease's time is the hub's, and this machine's clock may differ. */
const clockSlackMs = 30_000;

export function leaseHealth({ spec = {} }: Lease, nowMs: number): HubHealth {
  const { holderIdentity, renewTime = "", leaseDurationSeconds = 0 } = spec;
  if (!holderIdentity) return { state: "down", message: "no replica of the hub holds the Lease" };
  const ageMs = nowMs - Date.parse(renewTime);
  if (ageMs <= leaseDurationSeconds * 1000 + clockSlackMs) return { state: "up", message: `${holderIdentity} leads` };
  const when = renewTime ? `${formatDuration(ageMs)} ago, by this machine's clock` : "never";
  return { state: "down", message: `the hub's Lease was last renewed ${when}, by ${holderIdentity}` };
}

/** A refusal is an answer too. */
export async function callHealth(connection: Connection): Promise<HubHealth> {
  try {
    await withHub(await connection.hub(), (hub) => hub.probe("Agent"));
    return { state: "up", message: "the hub answers" };
  } catch (error) {
    const message = messageOf(error);
    if (!(error instanceof HubError)) return { state: "unknown", message };
    return { state: [status.UNAVAILABLE, status.DEADLINE_EXCEEDED].includes(error.code) ? "down" : "up", message };
  }
}

/** Either sign of life is enough: the hub may be out of this machine's reach, or run without a Lease. */
export async function hubHealth(connection: Connection, client: KubeClient): Promise<HubHealth> {
  const name = { name: hubNames.lease, namespace: await connection.hubNamespace() };
  const lease = await ignoring([403], client.get(leases, name));
  const leased = lease && leaseHealth(lease, Date.now());
  if (leased?.state === "up") return leased;
  const called = await callHealth(connection);
  return called.state === "up" ? called : (leased ?? called);
}
