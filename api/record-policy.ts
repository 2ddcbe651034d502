// TRANSITIONAL
export { recordPolicy } from "./work-policy.ts";
