import { findCondition } from "../../../api/conditions.ts";
import { phaseOf } from "../../../api/maintenance.ts";
import { isDeleting } from "../../../api/object.ts";
import { lvmLogicalVolumes, manifestWorks, nodeMaintenances } from "../../../api/resources.ts";
import { systemClock } from "../../../kube/clock.ts";
import { Informer } from "../../../kube/informer.ts";
import { createLogger } from "../../../kube/log.ts";
import { Scope } from "../../../kube/scope.ts";
import { claims } from "../../../kube/volume-kinds.ts";
import { atEnd } from "../../support/clean-up.ts";
import { eventually } from "../../support/wait.ts";
import { resourceOf } from "../../support/works.ts";
import type { Model } from "./model.ts";
import { namespace, type Stage } from "./stage.ts";

export const laws = {
  deleted: "nothing is deleted unasked",
  leaked: "nothing is leaked",
  phantom: "no phantom",
  failed: "no false Failed",
  budget: "no budget is overshot",
  converged: "everything converges",
};

export const configMaps = resourceOf({ apiVersion: "v1", kind: "ConfigMap", metadata: { namespace } });

/** Watches for the breaches that may not last until the run's end. Its watches are past the faults' reach. */
export class Witness {
  readonly breaches: [law: string, detail: string][] = [];
  /** Of each volume that was seen Created. */
  readonly uuids = new Map<string, string>();
  readonly #stage: Stage;
  readonly #model: Model;
  readonly #checks = new Set<Promise<void>>();
  readonly #scope = new Scope(createLogger("silent"), systemClock);

  constructor(stage: Stage, model: Model) {
    this.#stage = stage;
    this.#model = model;
    atEnd(() => this.#scope.close());
  }

  async start(): Promise<void> {
    await this.#follow(configMaps, (now, before) => this.#objectChanged(now, before), { namespace });
    await this.#follow(claims, (now, before) => this.#claimChanged(now, before), { namespace });
    await this.#follow(lvmLogicalVolumes, (now, before) => now && this.#volumeChanged(now, before));
    await this.#follow(manifestWorks, (now, before) => now && this.#workChanged(now, before));
    await this.#follow(nodeMaintenances, (_, __, all) => this.#countSlots([...all.values()]));
  }

  async finishChecks(): Promise<void> {
    await Promise.all(this.#checks);
  }

  async #follow(resource, changed, selection = {}): Promise<void> {
    const informer = new Informer(this.#scope, this.#stage.client, resource, { selection });
    const last = new Map();
    informer.onChange((key, now) => {
      changed(now, last.get(key), informer);
      if (now) last.set(key, now);
      else last.delete(key);
    });
    await informer.whenSynced;
  }

  /** The look is repeated only while it cannot be had, as when the API server is down. */
  #verify(law: string, look: () => Promise<string | undefined>): void {
    const check = eventually(look, { timeoutMs: 120_000 })
      .then((detail) => {
        if (detail) this.breaches.push([law, detail]);
      })
      .finally(() => this.#checks.delete(check));
    this.#checks.add(check);
  }

  #objectChanged(now, before): void {
    if (!before || now?.metadata.uid === before.metadata.uid) return;
    const { name } = before.metadata;
    if (!this.#model.mayGo(name)) this.breaches.push([laws.deleted, `ConfigMap ${name} went`]);
  }

  #claimChanged(now, before): void {
    const { name, uid } = (now ?? before).metadata;
    if (name.endsWith("-data")) this.#model.claimOfVolume.set(`pvc-${uid}`, name);
    const isDeleted = !now || isDeleting(now) || (before && before.metadata.uid !== uid);
    if (isDeleted && !this.#model.mayGo(name)) this.breaches.push([laws.deleted, `claim ${name} was deleted`]);
  }

  #volumeFailed(name: string, status): void {
    const reason = findCondition(status.conditions, "Ready")?.reason;
    if (reason === "CreationFailed" && this.#model.creationMayFail) return;
    this.breaches.push([laws.failed, `volume ${name} said ${reason}: ${status.reason}`]);
  }

  #volumeChanged({ metadata: { name, annotations }, status }, before): void {
    if (status?.phase === "Failed") this.#volumeFailed(name, status);
    if (status?.phase !== "Created" || before?.status?.phase === "Created") return;
    const uuid = annotations?.["nodeward.dev/uuid"];
    if (!this.uuids.has(name)) this.uuids.set(name, uuid);
    this.#verify(laws.phantom, async () => {
      const found = (await this.#stage.lvs()).get(name);
      const isPhantom = !(uuid && found?.lv_uuid === uuid) && !this.#model.mayGo(name);
      return isPhantom ? `volume ${name} said Created, and LVM has no such volume` : undefined;
    });
  }

  #workChanged({ metadata, spec, status }, before): void {
    const appliedFor = (of) => {
      const applied = findCondition(of?.conditions, "Applied");
      return applied?.status === "True" ? applied.observedGeneration : undefined;
    };
    if (appliedFor(status) !== metadata.generation || appliedFor(before?.status) === metadata.generation) return;
    for (const manifest of spec.workload.manifests) {
      const id = manifest.metadata;
      this.#verify(laws.phantom, async () => {
        const exists = await this.#stage.client.get(resourceOf(manifest), id);
        if (exists || this.#model.mayGo(id.name)) return undefined;
        return `work ${metadata.name} said Applied without ${id.name}`;
      });
    }
  }

  #countSlots(requests): void {
    const taken = new Set(requests.filter((each) => phaseOf(each) !== "Pending").map(({ spec }) => spec.nodeName));
    if (taken.size > 1) this.breaches.push([laws.budget, `${[...taken].join(" and ")} were admitted at once`]);
  }
}
