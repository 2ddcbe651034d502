import { limits } from "../../api/limits.ts";

/** Lowers limits for the hubs and agents in this process, while `use` runs. */
export async function withLimits(lowered: Partial<Record<keyof typeof limits, number>>, use: () => Promise<void>) {
  const usual = { ...limits };
  Object.assign(limits, lowered);
  try {
    await use();
  } finally {
    Object.assign(limits, usual);
  }
}
