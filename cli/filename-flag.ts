// TRANSITIONAL
export * from "./flags.ts";
