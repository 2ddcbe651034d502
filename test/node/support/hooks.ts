import { messageOf } from "../../../kube/log.ts";
import { printLogs } from "./failure-logs.ts";
import { prepareHost } from "./host.ts";

/** Runs outside any test's time limit. `this` is the runner, which also hears of hooks that fail. */
export async function mochaGlobalSetup() {
  this.on("fail", printLogs);
  try {
    const { kernel, accelerator } = await prepareHost();
    console.log(`Guests run Linux ${kernel.version} under ${accelerator.toUpperCase()}`);
  } catch (error) {
    // Each test that needs a guest then fails with the same reason.
    console.error(`Cannot boot a guest: ${messageOf(error)}`);
  }
}
