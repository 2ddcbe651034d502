import type { Lease } from "./built-in.ts";

type Spec = NonNullable<Lease["spec"]>;

/** What a candidate knows of the Lease. Times are on its own monotonic clock: another host's time is never read. */
export interface ObservedLease {
  lease: Lease | undefined;
  /** From then on nobody else can still be leading, unless the Lease changes first. */
  freeAt: number;
}

/** Only its holder writes this, after it has stopped. A holder that someone else has cleared may still be at work. */
export const released: Spec = { holderIdentity: "", leaseDurationSeconds: 1 };

function isReleased({ holderIdentity, leaseDurationSeconds }: Spec): boolean {
  return !holderIdentity && leaseDurationSeconds === released.leaseDurationSeconds;
}

function fingerprint(lease: Lease | undefined): string {
  return JSON.stringify([lease?.metadata.uid, lease?.spec?.holderIdentity, lease?.spec?.renewTime]);
}

function termOf(lease: Lease | undefined): string {
  return JSON.stringify([lease?.metadata.uid, lease?.spec?.leaseTransitions]);
}

function durationMs(lease: Lease | undefined): number {
  return (lease?.spec?.leaseDurationSeconds ?? 0) * 1000;
}

function isFree(last: ObservedLease | undefined, lease: Lease | undefined): boolean {
  if (!last) return !lease || isReleased(lease.spec ?? {});
  // The release of an earlier term can come back with a restored etcd.
  return isReleased(lease?.spec ?? {}) && termOf(lease) === termOf(last.lease);
}

function waitMs(last: ObservedLease | undefined, lease: Lease | undefined, ownMs: number): number {
  const heldMs = lease?.spec?.holderIdentity ? durationMs(lease) : 0;
  return heldMs || Math.max(ownMs, durationMs(last?.lease));
}

/** A Lease that was deleted or edited is waited out like one that was renewed. */
export function observe(
  last: ObservedLease | undefined,
  lease: Lease | undefined,
  now: number,
  ownMs: number,
): ObservedLease {
  if (last && fingerprint(last.lease) === fingerprint(lease)) return { lease, freeAt: last.freeAt };
  if (isFree(last, lease)) return { lease, freeAt: now };
  // No change but a release shortens the wait: an earlier holder may have had a longer Lease.
  return { lease, freeAt: Math.max(last?.freeAt ?? now, now + waitMs(last, lease, ownMs)) };
}

/** The spec that takes or renews the Lease. */
export function claim(lease: Lease | undefined, identity: string, leaseMs: number, wallMs: number): Spec {
  // The API server insists on six digits.
  const time = new Date(wallMs).toISOString().replace("Z", "000Z");
  const { holderIdentity, leaseTransitions = 0 } = lease?.spec ?? {};
  const renewal = { holderIdentity: identity, leaseDurationSeconds: Math.ceil(leaseMs / 1000), renewTime: time };
  if (holderIdentity === identity) return renewal;
  return { ...renewal, acquireTime: time, leaseTransitions: lease ? leaseTransitions + 1 : 0 };
}
