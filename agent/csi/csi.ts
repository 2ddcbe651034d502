/**
 * The CSI node plugin: it formats, checks, mounts, grows and trims the volumes that storage has made, and reaches
 * those only through `NodeVolumes`. There is no controller plugin, since hub/claims/ provisions.
 *
 * `startCsi` serves it and registers it with the kubelet. `node-service.ts` leads from each call to the file named for it.
 * What a pod mounts is a stack: the volume, `luks-layer.ts` if it is encrypted, and a filesystem unless it is raw.
 */

import { csiDriverName } from "../../api/csi-names.ts";
import { version } from "../../api/version.ts";
import { backoffMs } from "../../kube/clock.ts";
import type { Scope } from "../../kube/scope.ts";
import type { Outcome as RegistrationOutcome } from "../../proto/generated/csi-registration.ts";
import { KubeletDirectory } from "./kubelet-directory.ts";
import { type DriverParts, nodeService } from "./node-service.ts";
import { type Handlers, serve } from "./socket.ts";

const identity: Handlers = {
  GetPluginInfo: () => ({ name: csiDriverName, vendorVersion: version }),
  GetPluginCapabilities: () => ({
    capabilities: [{ service: { type: "VOLUME_ACCESSIBILITY_CONSTRAINTS" } }, { volumeExpansion: { type: "ONLINE" } }],
  }),
  Probe: () => ({ ready: { value: true } }),
};

/** The kubelet may not ask again after a failure, but it does ask a socket that is new. So each failure gets one. */
async function register(scope: Scope, directory: KubeletDirectory): Promise<void> {
  let failures = 0;
  let registered = false;

  async function offer(): Promise<void> {
    const attempt = scope.child();
    let renewing = false;
    const renew = async (): Promise<void> => {
      do await scope.sleep(backoffMs({ baseMs: 2000, maxMs: 60_000 }, ++failures));
      while (!registered && !(await replace(attempt)));
      renewing = false;
    };
    const registration: Handlers = {
      GetInfo: () => ({
        type: "CSIPlugin",
        name: csiDriverName,
        endpoint: directory.driverSocket,
        supportedVersions: ["1.0.0"],
      }),
      NotifyRegistrationStatus({ pluginRegistered, error }: RegistrationOutcome) {
        registered = pluginRegistered;
        if (registered) failures = 0;
        if (registered) return scope.log.info("registered with the kubelet");
        scope.log.error({ error }, "the kubelet refused the CSI driver");
        if (!renewing) scope.spawn("registration", renew);
        renewing = true;
      },
    };
    const services = { "pluginregistration.Registration": registration };
    await serve(attempt, directory.registrationSocket, "csi-registration.proto", services);
  }

  async function replace(attempt: Scope): Promise<boolean> {
    await attempt.close();
    try {
      await offer();
      return true;
    } catch (err) {
      scope.log.error({ err }, "cannot offer the CSI driver to the kubelet");
      return false;
    }
  }

  await offer();
}

/** Serves the CSI driver and announces it to the kubelet. It needs neither the hub nor the API server. */
export async function startCsi(parent: Scope, kubeletDirectory: string, parts: DriverParts): Promise<void> {
  const scope = parent.child();
  const directory = await KubeletDirectory.open(kubeletDirectory);
  const services = { "csi.v1.Identity": identity, "csi.v1.Node": nodeService(scope, directory, parts) };
  await serve(scope, directory.driverSocket, "csi.proto", services);
  await register(scope, directory);
  scope.log.info({ socket: directory.driverSocket }, "serving CSI");
}
