import { readFile } from "node:fs/promises";
import { join } from "node:path";
import {
  type ClientDuplexStream,
  connectivityState,
  Metadata,
  type MethodDefinition,
  type ServiceError,
  status,
} from "@grpc/grpc-js";
import { formatDuration } from "../../api/duration.ts";
import { hubNames, leaderAnnotation, leaderHeader } from "../../api/hub-names.ts";
import { sha256 } from "../../api/names.ts";
import { version } from "../../api/version.ts";
import { endpointSlices } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { OneObject } from "../../kube/one-object.ts";
import { claimsOf } from "../../kube/reviews.ts";
import type { Scope } from "../../kube/scope.ts";
import { Wakeup } from "../../kube/wakeup.ts";
import { checkedToken, openChannel } from "../../proto/channel.ts";
import type { Hello, HubMessage, Welcome } from "../../proto/generated/agent.ts";
import { loadAgentService } from "../../proto/load.ts";
import { protocolVersion } from "../../proto/stream.ts";
import { handshakeTimeoutMs, Pace } from "./pace.ts";
import type { HubLink } from "./stream.ts";

export interface ConnectionOptions {
  nodeName: string;
  agentId: string;
  evictionGracePeriodMs: number;
  hostRoot?: string;
  hubAddress: string;
  hubCaFile: string;
  hubTokenFile: string;
}

type HubCall = ClientDuplexStream<object, HubMessage>;

/** The kubelet renews a token at least two minutes before it expires. */
const tokenCheckMs = 30_000;

async function readToken(file: string): Promise<string> {
  return checkedToken(await readFile(file, "utf8"), file);
}

/** Keeps a stream to the hub open until the scope ends. With a client, it hears at once of a new leader. */
export function stayConnected(scope: Scope, link: HubLink, options: ConnectionOptions, client?: KubeClient): void {
  const method = loadAgentService().Connect as MethodDefinition<object, HubMessage>;
  const wakeup = new Wakeup(scope);
  let current: { attempt: Scope; leader?: string } | undefined;
  const pace = new Pace(() => scope.clock.elapsed());

  function onMove(leader: string): void {
    if (current?.leader === leader) return;
    scope.log.info({ leader }, "the hub has a new leader");
    pace.leaderMoved(link.hub?.turnMs);
    current?.attempt.abort();
    wakeup.wake();
  }
  if (client) watchLeader(scope, client, options.hubTokenFile, onMove);

  scope.spawn("hub connection", async () => {
    for (;;) {
      const attempt = scope.child();
      const stream: typeof current = { attempt };
      current = stream;
      const startedAt = scope.clock.elapsed();
      let welcomedAt: number | undefined;
      let code: status | undefined;
      try {
        // Nothing may be awaited between opening the call and reading it, or its error would go unreported.
        const hello = await helloOf(options);
        const call = await openCall(attempt, method, options, pace.connectMs());
        call.once("metadata", (metadata: Metadata) => {
          stream.leader = metadata.get(leaderHeader)[0]?.toString();
        });
        await converse(attempt, call, link, {
          hello,
          onWelcome() {
            welcomedAt = scope.clock.elapsed();
          },
        });
      } catch (err) {
        code = (err as Partial<ServiceError>).code;
        if (!attempt.signal.aborted) scope.log.warn({ err, hub: options.hubAddress }, "no stream to the hub");
      } finally {
        current = undefined;
        link.disconnected();
        await attempt.close();
      }
      const endedAt = scope.clock.elapsed();
      const wasCut = code === status.UNAVAILABLE || code === status.CANCELLED;
      const cutAfterMs = wasCut && welcomedAt !== undefined ? endedAt - welcomedAt : undefined;
      await wakeup.pause(pace.pauseAfter({ lastedMs: endedAt - startedAt, cutAfterMs }, link.hub?.turnMs));
      while (pace.untilTurnMs() > 0) await wakeup.pause(pace.untilTurnMs());
    }
  });
}

/** The CA and the token are read, and the name is resolved, for each stream: all can change without a restart. */
async function openCall(
  scope: Scope,
  method: MethodDefinition<object, HubMessage>,
  options: ConnectionOptions,
  connectMs: number,
): Promise<HubCall> {
  const [ca, firstToken] = await Promise.all([readFile(options.hubCaFile), readToken(options.hubTokenFile)]);
  scope.signal.throwIfAborted();
  const client = openChannel(options.hubAddress, ca);
  const metadata = new Metadata();
  metadata.set("authorization", `Bearer ${firstToken}`);
  const call = client.makeBidiStreamRequest(method.path, method.requestSerialize, method.responseDeserialize, metadata);
  // The reader reports the error; this listener only covers the time after it has stopped.
  call.on("error", () => {});
  scope.signal.addEventListener("abort", () => {
    call.cancel();
    client.close();
  });
  scope.defer(
    scope.clock.after(connectMs, () => {
      if (client.getChannel().getConnectivityState(false) !== connectivityState.READY) call.cancel();
    }),
  );
  scope.spawn("token renewal", async () => {
    for (let shown = firstToken; ; ) {
      await scope.sleep(tokenCheckMs);
      const token = await readToken(options.hubTokenFile).catch(() => shown);
      if (token !== shown) call.write({ token });
      shown = token;
    }
  });
  return call;
}

async function converse(
  scope: Scope,
  call: HubCall,
  link: HubLink,
  options: { hello: Hello; onWelcome(): void },
): Promise<void> {
  const outbox = link.newOutbox((batch, done) => call.write(batch, done));
  const cancelDeadline = scope.clock.after(handshakeTimeoutMs, () => call.cancel());
  scope.defer(cancelDeadline);
  scope.defer(() => outbox.close());
  call.write({ hello: options.hello, digests: link.digests() });
  let welcome: Welcome | undefined;
  for await (const message of call as AsyncIterable<HubMessage>) {
    if (!welcome) {
      welcome = checkWelcome(message.welcome);
      cancelDeadline();
      options.onWelcome();
      link.connected(welcome, outbox);
      scope.log.info({ hubHash: welcome.hubHash }, "connected to hub");
    }
    link.receive(message);
  }
}

function checkWelcome(welcome: Welcome | undefined): Welcome {
  if (!welcome?.hubHash) throw new Error("the hub's first message is not a welcome");
  if (welcome.protocolVersion !== protocolVersion) {
    throw new Error(`the hub speaks protocol ${welcome.protocolVersion}, and this agent ${protocolVersion}`);
  }
  return welcome;
}

/** Only a digest leaves the node, as the id itself is meant to stay private. */
async function machineIdUnder(root: string): Promise<string> {
  const id = (await readFile(join(root, "etc/machine-id"), "utf8").catch(() => "")).trim();
  return /^[0-9a-f]{32}$/.test(id) ? sha256(`nodeward ${id}`).slice(0, 32) : "";
}

async function helloOf({ nodeName, agentId, evictionGracePeriodMs, hostRoot }: ConnectionOptions): Promise<Hello> {
  return {
    protocolVersion,
    node: nodeName,
    agentId,
    version,
    machineId: await machineIdUnder(hostRoot ?? "/"),
    gracePeriod: Number.isFinite(evictionGracePeriodMs) ? formatDuration(evictionGracePeriodMs) : "off",
    keepsData: true,
  };
}

/**
 * Calls `onMove` when another replica of the hub has begun to lead. A leader that froze or lost its node closes no
 * connection, and pings frequent enough to notice that in time would cost a large hub more CPU than it may use at rest.
 */
function watchLeader(scope: Scope, client: KubeClient, hubTokenFile: string, onMove: (leader: string) => void): void {
  scope.spawn("leader watch", async () => {
    // The agents' service account is in the hub's namespace.
    const namespace = claimsOf(await readFile(hubTokenFile, "utf8"))["kubernetes.io"]?.namespace;
    if (!namespace) return;
    const slice = new OneObject(scope, client, { resource: endpointSlices, name: hubNames.service, namespace });
    const named = (): string | undefined => slice.current?.metadata.annotations?.[leaderAnnotation];
    await scope.until(slice.informer.whenSynced);
    let known = named();
    slice.informer.onChange(() => {
      const leader = named();
      if (leader === undefined || leader === known) return;
      known = leader;
      onMove(leader);
    });
  });
}
