// TRANSITIONAL

export type { Report } from "../../proto/stream.ts";
export * from "./stream.ts";
