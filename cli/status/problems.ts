export { problemsOf } from "../../diagnosis/problems.ts"; // TRANSITIONAL
