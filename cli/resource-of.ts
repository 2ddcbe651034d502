// TRANSITIONAL
export * from "../api/object.ts";
