import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { mkdir, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { nodes } from "../../../kube/nodes.ts";
import { scratchDirectory } from "../../support/clean-up.ts";
import type { TestControlPlane } from "../../support/control-plane.ts";
import type { TestAgent } from "../../support/rig.ts";
import { eventually } from "../../support/wait.ts";

/**
 * Gives a real agent a directory for its node's root, a file for its boot ID, and for a reboot command one that only
 * appends a line to a file. The test then plays the reboot.
 */
export async function standInMachine(plane: TestControlPlane, agent: TestAgent, command = 'echo >>"$0"') {
  const root = await scratchDirectory();
  const [bootIdFile, calls] = [join(root, "boot-id"), join(root, "calls")];
  await Promise.all([mkdir(join(root, "run")), mkdir(join(root, "var")), writeFile(calls, "")]);
  await symlink("/run", join(root, "var/run"));
  const options = { hostRoot: root, bootIdFile, rebootCommand: ["/bin/sh", "-c", command, calls] };

  const machine = {
    name: agent.node,
    agent,
    options,
    touch: (path = "run/reboot-required") => writeFile(join(root, path), "x"),
    untouch: () => rm(join(root, "run/reboot-required"), { force: true }),
    reboots: async () => (await readFile(calls, "utf8")).length,
    isTold: (times = 1) => eventually(async () => assert.equal(await machine.reboots(), times)),
    /** The agent starts with a new boot ID. Gives the function with which the kubelet reports it. */
    async startAgent() {
      await agent.stop();
      const bootID = randomUUID();
      await Promise.all([writeFile(bootIdFile, `${bootID}\n`), machine.untouch()]);
      await agent.restart(options);
      return () =>
        plane.client.patch(
          nodes,
          { name: agent.node },
          { status: { nodeInfo: { bootID } } },
          { subresource: "status" },
        );
    },
    boot: async () => (await machine.startAgent())(),
  };
  await machine.boot();
  return machine;
}
