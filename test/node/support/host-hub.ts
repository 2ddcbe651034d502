import { dirname, join } from "node:path";
import { waitFor } from "../../../cli/poll.ts";
import { hubAccount, issueToken, systemNamespace, writeKubeconfig } from "../../../cli/sandbox/cluster.ts";
import { Daemon } from "../../../cli/sandbox/daemon.ts";
import { flags } from "../../../cli/sandbox/run.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { resticProgram } from "../../support/s3.ts";
import { builtCommand } from "../../support/sandbox.ts";
import { relayAddress } from "./machine.ts";

/**
 * A replica of the hub as a process of the host, with the chart's account. It points the chart's Service at a port that
 * the nodes reach. Under emulation each start of a hub takes most of a minute, and each drain starts one.
 */
export function hostHub(plane: { dir: string; server: string; caFile: string; client: KubeClient }, port: number) {
  const daemon = new Daemon(plane.dir, "hub");
  return {
    log: () => daemon.log(),
    async start() {
      if (daemon.pid !== undefined) return;
      const token = await issueToken(plane.client, { account: hubAccount });
      const args = flags({
        kubeconfig: await writeKubeconfig(join(plane.dir, "hub.kubeconfig"), { ...plane, token }),
        namespace: systemNamespace,
        listen: `127.0.0.1:${port}`,
        "advertise-address": relayAddress,
        "lease-duration": "1m",
      });
      const env = { PATH: dirname(await resticProgram()) };
      const command = [await builtCommand(), "hub", "--leader-elect", ...args];
      await daemon.start({ program: process.execPath, args: command, env });
      const giveUp = () => daemon.assertRunning();
      await waitFor("the hub", () => daemon.log().includes('"hub serving"'), { giveUp, timeoutMs: 180_000 });
    },
    /** It gives up the lease, so that the next hub need not wait. */
    async stop() {
      daemon.signal("SIGTERM");
      await waitFor("the hub to end", () => daemon.pid === undefined);
    },
  };
}
