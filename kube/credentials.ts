import type { RequestOptions } from "node:https";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";

/** How to reach an API server and prove who we are. */
export interface Credentials {
  server: string;
  /** TLS options and headers, read afresh at each call so that rotated tokens and certificates are picked up. */
  load(): Promise<RequestOptions>;
}

/** From a kubeconfig file, or from the pod's service account when there is none. There is no further fallback. */
export function loadCredentials(kubeconfig: string | undefined, context?: string): Credentials {
  const read = (): KubeConfig => {
    const config = new KubeConfig();
    if (kubeconfig === undefined) config.loadFromCluster();
    else config.loadFromFile(kubeconfig);
    if (context !== undefined) config.setCurrentContext(context);
    return config;
  };
  const server = read().getCurrentCluster()?.server;
  if (kubeconfig === undefined && server?.includes("undefined")) {
    throw new Error("not running in a pod: give --kubeconfig");
  }
  if (!server?.startsWith("https://")) throw new Error(`${kubeconfig} has no current context with an https server`);
  return {
    server,
    async load() {
      const options: RequestOptions = {};
      await read().applyToHTTPSOptions(options);
      const { ca, cert, key, pfx, auth, headers, servername, rejectUnauthorized } = options;
      const used = Object.entries({ ca, cert, key, pfx, auth, headers, servername, rejectUnauthorized });
      return Object.fromEntries(used.filter(([, value]) => value !== undefined));
    },
  };
}
