// TRANSITIONAL
export * from "./built-in.ts";
