// TRANSITIONAL
export { eraseEnds } from "./raw.ts";
