import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:https";
import { type AddressInfo, connect } from "node:net";
import { WebSocketServer } from "ws";
import { resourceOf } from "../../api/object.ts";
import { atEnd } from "./clean-up.ts";
import { hubAccount, systemNamespace, type TestControlPlane, uniqueName } from "./control-plane.ts";

/** A pod in the system namespace whose kubelet serves port-forwards, and nothing else, to this machine's loopback. */
export async function forwardingPod(plane: TestControlPlane, name: string) {
  const { certFile, keyFile } = await plane.issueCertificate();
  const server = createServer({ cert: await readFile(certFile), key: await readFile(keyFile) });
  const sockets = new WebSocketServer({ server, handleProtocols: () => "v4.channel.k8s.io" });
  sockets.on("connection", (socket, request) => {
    const port = Number(new URL(request.url, "https://kubelet").searchParams.get("port"));
    // A message's first byte is its channel: 0 for data, 1 for errors. Each channel begins with the port.
    const send = (channel: number, data: Buffer) => socket.send(Buffer.concat([Buffer.of(channel), data]));
    for (const channel of [0, 1]) send(channel, Buffer.of(port & 255, port >> 8));
    const pod = connect({ port, host: "127.0.0.1", noDelay: true });
    pod.on("data", (data) => send(0, data));
    pod.on("error", (error) => send(1, Buffer.from(`error forwarding port ${port}: ${error.message}`)));
    pod.on("close", () => socket.close());
    socket.on("message", (data) => pod.write(data.subarray(1))).on("close", () => pod.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const nodeName = uniqueName("node");
  const status = {
    addresses: [{ type: "InternalIP", address: "127.0.0.1" }],
    daemonEndpoints: { kubeletEndpoint: { Port: (server.address() as AddressInfo).port } },
  };
  const core = (kind: string) => resourceOf({ apiVersion: "v1", kind }, kind === "Pod");
  await plane.client.create(core("Node"), { metadata: { name: nodeName }, status });
  await plane.client.create(core("Pod"), {
    metadata: { name, namespace: systemNamespace },
    spec: { nodeName, serviceAccountName: hubAccount, containers: [{ name: "hub", image: "hub" }] },
  });
  return {
    stop: atEnd(() => {
      for (const socket of sockets.clients) socket.terminate();
      server.close();
    }),
  };
}
