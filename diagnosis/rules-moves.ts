import { moveConditions, moveFailures } from "../api/reasons/moves.ts";
import { type RulesFor, rule } from "./rule.ts";

const tryAgain = (): string => "the claim is where it was; delete this VolumeMove, and make another to try again";

export const move: RulesFor<typeof moveConditions> = {
  ready: rule(
    moveConditions.ready,
    "True",
    {
      well: ["Moved", "AlreadyThere"],
      intended: ["Queued", "Copying"],
      wait: [
        "ClaimBusy",
        "AgentDisconnected",
        "VolumeNotReady",
        "Connecting",
        "EvictionRefused",
        "StoppingPods",
        "SendingLastChanges",
        "Switching",
        "Cancelling",
      ],
      warning: moveFailures,
      error: ["NoTarget", "Unreachable", "TransferFailed"],
    },
    { fixes: Object.fromEntries(moveFailures.map((reason) => [reason, tryAgain])) },
  ),
  sourceRemoved: rule(moveConditions.sourceRemoved, "True", {
    well: ["Removed"],
    intended: ["NoPod"],
    wait: ["AwaitingMount", "Removing"],
  }),
};
