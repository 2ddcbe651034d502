export const dayMs = 86_400_000;

/** Certificates begin this long before they are made, for clocks that lag. */
export const backdatingMs = dayMs;
export const authorityLifeMs = 5 * 365 * dayMs;
export const certificateLifeMs = 90 * dayMs;
/** A successor is made this long before the newest CA ends. */
const successionMs = 365 * dayMs;
/** A successor is only published for this long, and then signs. */
const overlapMs = 30 * dayMs;

export interface Lifetime {
  madeAtMs: number;
  endsAtMs: number;
}

export interface Rotation<T> {
  /** Those still valid, oldest first. All are published. */
  trusted: T[];
  signer: T | undefined;
  needsSuccessor: boolean;
}

export function planRotation<T extends Lifetime>(authorities: readonly T[], nowMs: number): Rotation<T> {
  const trusted = authorities.filter(({ endsAtMs }) => endsAtMs > nowMs).sort((a, b) => a.madeAtMs - b.madeAtMs);
  const known = trusted.filter(({ madeAtMs }) => nowMs - madeAtMs >= overlapMs);
  const lasting = trusted.filter(({ endsAtMs }) => endsAtMs - nowMs > dayMs);
  return {
    trusted,
    signer: known.filter((each) => lasting.includes(each)).at(-1) ?? lasting[0],
    needsSuccessor: trusted.every(({ endsAtMs }) => endsAtMs - nowMs < successionMs),
  };
}

/** After two thirds of its life, or if the clock has gone back to before it. */
export function isDue(madeAtMs: number, nowMs: number): boolean {
  return nowMs - madeAtMs >= (certificateLifeMs * 2) / 3 || nowMs < madeAtMs - backdatingMs;
}
