// TRANSITIONAL
export { killGroup } from "./programs.ts";
