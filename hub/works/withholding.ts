// TRANSITIONAL
export { reasonToHold as reasonToWithhold } from "./hold.ts";
