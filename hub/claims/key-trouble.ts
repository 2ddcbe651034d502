import type { Finding } from "../../api/conditions.ts";
import { keySecretOf } from "../../api/encryption.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { type KubeObject, resourceOf } from "../../api/object.ts";
import { claimConditions, volumeConditions } from "../../api/reasons/storage.ts";
import { Informer } from "../../kube/informer.ts";
import { Listeners } from "../../kube/listeners.ts";
import type { PersistentVolume } from "../../kube/volume-kinds.ts";
import type { HubContext } from "../context.ts";
import { boundKeyOf } from "../inventory/inventory.ts";

interface PodEvent extends KubeObject {
  involvedObject: { name: string; uid?: string };
  message?: string;
}

interface StartingPod extends KubeObject {
  status?: { phase?: string; conditions?: Pick<Finding, "type" | "status">[] };
}

const podEvents = resourceOf<PodEvent>({ apiVersion: "v1", kind: "Event" });
const startingPods = resourceOf<StartingPod>({ apiVersion: "v1", kind: "Pod" });
/** For a filesystem and for a raw device. */
const kubeletReasons = ["FailedMount", "FailedMapVolume"];
/** Nothing tells of the end of such a wait but the pod. */
export const keyRecheckMs = 10_000;

/** The PersistentVolume whose Secret the kubelet could not get. It says so only in words. */
function volumeLackingSecret({ message = "" }: PodEvent): string | undefined {
  return /for volume "([^"]+)".*Node(Stage|Publish)SecretRef/.exec(message)?.[1];
}

function awaitsVolumes({ status }: StartingPod): boolean {
  const hasThem = status?.conditions?.some(
    (each) => each.type === "PodReadyToStartContainers" && each.status === "True",
  );
  return status?.phase === "Pending" && !hasThem;
}

/**
 * Finds why an encrypted claim does not open. The node reports a Secret with a wrong passphrase or none. Without the
 * Secret the kubelet never calls the node, and the hub may not look for it, so only the pod's Events show that.
 */
export class KeyTroubles {
  readonly #context: HubContext;
  /** Events are watched from the first encrypted claim on. */
  #eventsAbout: ((pv: string) => PodEvent[])[] | undefined;
  /** With the key of each claim whose trouble may have changed. */
  readonly changed: Listeners<[claim: string]>;

  constructor(context: HubContext) {
    this.#context = context;
    this.changed = new Listeners(context.scope.log);
  }

  async of(pv: PersistentVolume, volume: LvmLogicalVolume | undefined): Promise<Finding | undefined> {
    const secret = keySecretOf(pv);
    if (secret === undefined) return undefined;
    const { volumeHealthy } = claimConditions;
    const locked = volumeConditions.unlocked.find(volume?.status?.conditions);
    if (locked) return volumeHealthy.make(false, locked.reason, `Secret ${secret}: ${locked.message}`);
    const pod = await this.#podWithoutSecret(pv);
    if (pod === undefined) return undefined;
    const message = `the kubelet cannot get Secret ${secret}, so pod ${pod} waits; create it with the volume's passphrase`;
    return volumeHealthy.make(false, "KeyMissing", message);
  }

  async #podWithoutSecret({ metadata, spec }: PersistentVolume): Promise<string | undefined> {
    this.#eventsAbout ??= kubeletReasons.map((reason) => this.#watch(reason));
    const namespace = spec.claimRef?.namespace;
    // Whoever has a namespace can write an Event there that names any volume.
    const events = this.#eventsAbout
      .flatMap((about) => about(metadata.name))
      .filter((event) => event.metadata.namespace === namespace);
    for (const { name, uid } of events.map(({ involvedObject }) => involvedObject)) {
      const pod = await this.#context.client.get(startingPods, { namespace, name });
      if (pod && pod.metadata.uid === uid && awaitsVolumes(pod)) return name;
    }
    return undefined;
  }

  #watch(reason: string): (pv: string) => PodEvent[] {
    const { scope, client, inventory } = this.#context;
    const selection = { fieldSelector: `reason=${reason},involvedObject.kind=Pod` };
    const informer = new Informer(scope, client, podEvents, { selection });
    scope.defer(
      informer.onChange((_, event) => {
        const claim = event && boundKeyOf(inventory.pvs.get(volumeLackingSecret(event)));
        if (claim) this.changed.emit(claim);
      }),
    );
    return informer.index((event) => [volumeLackingSecret(event)]);
  }
}
