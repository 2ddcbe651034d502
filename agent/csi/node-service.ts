import { topologyKey } from "../../api/csi-names.ts";
import { labelValueFor } from "../../api/names.ts";
import type { Scope } from "../../kube/scope.ts";
import type { PublishRequest, StatsRequest, UnpublishRequest, UnstageRequest } from "../../proto/generated/csi.ts";
import type { Luks } from "../luks.ts";
import type { NodeVolumes, Runner } from "../node-volumes.ts";
import { type Call, VolumeLocks } from "./call.ts";
import { CsiError, required } from "./csi-error.ts";
import { expand } from "./expand.ts";
import type { KubeletDirectory } from "./kubelet-directory.ts";
import { publish, unpublish } from "./publish.ts";
import type { Handlers } from "./socket.ts";
import { stage, unstage } from "./stage.ts";
import { stats } from "./stats.ts";
import { trimEvery } from "./trim.ts";

export interface DriverParts {
  nodeName: string;
  volumes: NodeVolumes;
  luks: Luks;
  /** A runner kills a program at the deadline, and starts no more once several have outlived that. */
  newRunner(timeoutMs: number): Runner;
  /** Default: never. */
  trimIntervalMs?: number;
  /** Awaited when a pod has been given a volume or has lost one, so that its limits are set before it starts. */
  afterPodMounts?: () => Promise<void>;
}

/** Formatting, checking, replaying a journal and flushing at an unmount can each take minutes. */
const changeTimeoutMs = 30 * 60_000;
const statsTimeoutMs = 10_000;

/** fsGroup is left to the kubelet, which knows each pod's fsGroupChangePolicy. */
const capabilities = [
  "STAGE_UNSTAGE_VOLUME",
  "GET_VOLUME_STATS",
  "EXPAND_VOLUME",
  "VOLUME_CONDITION",
  "SINGLE_NODE_MULTI_WRITER",
];

function idOf({ volumeId }: { volumeId: string }): string {
  if (/^[!-~]{1,253}$/.test(required(volumeId, "volume_id"))) return volumeId;
  throw new CsiError("INVALID_ARGUMENT", "volume_id must be the name of an LVMLogicalVolume");
}

export function nodeService(scope: Scope, directory: KubeletDirectory, parts: DriverParts): Handlers {
  const locks = new VolumeLocks();
  /** Each volume has its own, so that one dead disk neither piles up children nor uses up another volume's share. */
  const statsRunners = new Map<string, Runner>();
  const callWith = (runner: Runner): Call => ({
    directory,
    runner,
    volumes: parts.volumes,
    luks: parts.luks,
    log: scope.log,
  });
  const { trimIntervalMs = Number.POSITIVE_INFINITY, afterPodMounts } = parts;
  trimEvery(scope, trimIntervalMs, locks, () => callWith(parts.newRunner(changeTimeoutMs)));

  function locked<Request extends { volumeId: string }>(
    pathOf: (request: Request) => string,
    work: (call: Call, request: Request) => Promise<unknown>,
  ): Handlers[string] {
    return async (request: Request): Promise<unknown> => {
      const id = idOf(request);
      return locks.with(id, pathOf(request), () => work(callWith(parts.newRunner(changeTimeoutMs)), request));
    };
  }

  return {
    NodeGetInfo: () => ({
      nodeId: parts.nodeName,
      accessibleTopology: { segments: { [topologyKey]: labelValueFor(parts.nodeName) } },
    }),
    NodeGetCapabilities: () => ({ capabilities: capabilities.map((type) => ({ rpc: { type } })) }),
    NodeStageVolume: locked(({ stagingTargetPath }) => stagingTargetPath, stage),
    NodePublishVolume: locked<PublishRequest>(
      ({ targetPath }) => targetPath,
      (call, request) => publish(call, request).then(afterPodMounts),
    ),
    NodeExpandVolume: locked(({ volumePath }) => volumePath, expand),
    NodeUnpublishVolume: locked<UnpublishRequest>(
      ({ targetPath }) => targetPath,
      (call, request) => unpublish(call, request).then(afterPodMounts),
    ),
    NodeUnstageVolume: locked(
      ({ stagingTargetPath }) => stagingTargetPath,
      async (call: Call, request: UnstageRequest) => {
        await unstage(call, request);
        statsRunners.delete(request.volumeId);
      },
    ),
    async NodeGetVolumeStats(request: StatsRequest) {
      const id = idOf(request);
      const runner = statsRunners.get(id) ?? parts.newRunner(statsTimeoutMs);
      const answer = await stats(callWith(runner), request);
      statsRunners.set(id, runner);
      return answer;
    },
  };
}
