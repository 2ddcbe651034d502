// TRANSITIONAL
export { reportWorksOff as declineWorks } from "./unobserved.ts";
