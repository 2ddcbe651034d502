// TRANSITIONAL
export * from "./informer.ts";
