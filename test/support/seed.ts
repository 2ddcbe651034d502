/** Of property tests and fault runs. */
export const seed = Number(process.env.TEST_SEED ?? 1);
