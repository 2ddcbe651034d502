// TRANSITIONAL
export type { StorageOptions } from "./scanner.ts";
