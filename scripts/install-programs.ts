import { controlPlanePrograms, findPrograms } from "../cli/sandbox/programs.ts";
import { messageOf } from "../kube/log.ts";

// Installs the control plane where it is missing, and with --for-tests their tools too, outside any test's time limit.

const tools = ["grpcurl", "helm", "kube-scheduler", "restic", "weed"] as const;
const forTests = process.argv.includes("--for-tests") ? tools : [];
try {
  await findPrograms([...controlPlanePrograms, ...forTests], { env: process.env, progress: console.log });
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 1;
}
