import { provisioningAnnotations } from "../../api/claim-names.ts";
import type { AnyObject } from "../../api/object.ts";
import { messageOf } from "../../kube/log.ts";
import { storageClasses } from "../../kube/volume-kinds.ts";
import { addressIn } from "./objects/address.ts";
import type { Subscription, Watches } from "./objects/watches.ts";
import { type Health, healthOf, healthOfUnusedClaim } from "./rules/health.ts";
import { groupKindOf, textAt } from "./rules/object-status.ts";

/** The class of a claim that nothing has begun to bind or provision. Empty for any other object. */
function classOfWaitingClaim(object: AnyObject): string {
  const { annotations = {}, deletionTimestamp } = object.metadata;
  const isPending = groupKindOf(object) === "PersistentVolumeClaim" && textAt(object, "status", "phase") === "Pending";
  const hasBegun = textAt(object, "spec", "volumeName") !== "" || provisioningAnnotations.selectedNode in annotations;
  if (!isPending || hasBegun || deletionTimestamp) return "";
  return annotations[provisioningAnnotations.betaClass] ?? textAt(object, "spec", "storageClassName");
}

/**
 * Judges one object's health. A claim that only awaits its first pod looks like one that is stuck, so while a claim is
 * Pending this follows its StorageClass and the pods that wait for it.
 */
export class ClaimConsumers {
  readonly #watches: Watches;
  readonly #onChange: () => void;
  #className = "";
  #class: Subscription | undefined;
  #pods: Subscription | undefined;

  constructor(watches: Watches, onChange: () => void) {
    this.#watches = watches;
    this.#onChange = onChange;
  }

  /** With `retryInMs`, something could not be followed. */
  async judge(object: AnyObject): Promise<Health & { retryInMs?: number }> {
    const className = classOfWaitingClaim(object);
    if (className !== this.#className || this.#class?.isAbandoned || this.#pods?.isAbandoned) this.end();
    this.#className = className;
    const usual = healthOf(object);
    if (className === "") return usual;
    try {
      return (await this.#judgeByUse(object)) ?? usual;
    } catch (error) {
      const message = `${usual.message}; whether it only awaits its first pod is not known: ${messageOf(error)}`;
      return { ...usual, message, retryInMs: 30_000 };
    }
  }

  async #judgeByUse({ metadata }: AnyObject): Promise<Health | undefined> {
    this.#class ??= await this.#watches.follow(
      addressIn(storageClasses, { name: this.#className }),
      true,
      this.#onChange,
    );
    if (textAt(this.#class.read(), "volumeBindingMode") !== "WaitForFirstConsumer") return undefined;
    this.#pods ??= await this.#watches.followPendingPods(metadata, this.#onChange);
    if (this.#pods.outage) throw new Error(this.#pods.outage.message);
    return healthOfUnusedClaim(this.#pods.dependents());
  }

  end(): void {
    this.#class?.end();
    this.#pods?.end();
    this.#class = undefined;
    this.#pods = undefined;
  }
}
