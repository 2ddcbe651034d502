import { condition } from "./reasons.ts";

/** The reasons with which a VolumeMove ends as Failed. Its claims are then where they were. */
export const moveFailures = [
  "ClaimNotFound",
  "NotMovable",
  "TargetNotFound",
  "ClaimDeleted",
  "SourceChanged",
  "PodsChanged",
  "TargetFull",
  "TargetFailed",
] as const;

export type MoveFailure = (typeof moveFailures)[number];

/** Of a VolumeMove. */
export const moveConditions = {
  ready: condition("Ready", [
    "Queued",
    "ClaimBusy",
    "NoTarget",
    "AgentDisconnected",
    "VolumeNotReady",
    "Connecting",
    "Unreachable",
    "TransferFailed",
    "Copying",
    "EvictionRefused",
    "StoppingPods",
    "SendingLastChanges",
    "Switching",
    "Cancelling",
    "Moved",
    "AlreadyThere",
    ...moveFailures,
  ]),
  /** Present once the claims have been switched. */
  sourceRemoved: condition("SourceRemoved", ["AwaitingMount", "NoPod", "Removing", "Removed"]),
};
