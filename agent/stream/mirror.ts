// TRANSITIONAL
export * from "./stream.ts";
