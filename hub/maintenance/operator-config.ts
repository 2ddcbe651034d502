import type { Finding } from "../../api/conditions.ts";
import type {
  MaintenanceOperatorConfig,
  MaintenanceOperatorConfigSpec,
} from "../../api/kinds/maintenance-operator-config.ts";
import { objectKey } from "../../api/object.ts";
import { maintenanceConfigConditions } from "../../api/reasons/nodes.ts";
import { maintenanceOperatorConfigs } from "../../api/resources.ts";
import { Controller } from "../../kube/controller.ts";
import type { Informer } from "../../kube/informer.ts";
import type { HubContext } from "../context.ts";
import { boundsProblem, clusterLimitOf, configKeyIn, type MaintenanceLimit } from "../maintenance-limits.ts";

/** The MaintenanceOperatorConfig that counts, or the defaults while there is none. */
export class OperatorConfig {
  readonly whenSynced: Promise<void>;
  readonly #configs: Informer<MaintenanceOperatorConfig>;
  readonly #key: string;

  /** The context's log must be the feature's own: its level follows `spec.logLevel`. */
  constructor({ scope, client, informers, namespace }: HubContext) {
    this.#configs = informers.of(maintenanceOperatorConfigs);
    this.#key = configKeyIn(namespace);
    this.whenSynced = this.#configs.whenSynced;
    const hubLevel = scope.log.level;
    scope.defer(
      this.onChange(() => {
        scope.log.level = this.#spec.logLevel ?? hubLevel;
      }),
    );
    new Controller(scope, client, {
      informer: this.#configs,
      workers: 1,
      reconcile: (config) => ({ conditions: [this.#verdictOn(config)] }),
    });
  }

  get clusterLimit(): Omit<MaintenanceLimit, "nodes"> {
    return clusterLimitOf(this.#key, this.#configs.get(this.#key));
  }

  get expiryMs(): number {
    return (this.#spec.maxNodeMaintenanceTimeSeconds ?? 3600) * 1000;
  }

  onChange(listener: () => void): () => void {
    return this.#configs.onChange((key) => (key === this.#key ? listener() : undefined));
  }

  get #spec(): MaintenanceOperatorConfigSpec {
    return this.#configs.get(this.#key)?.spec ?? {};
  }

  #verdictOn({ metadata, spec = {} }: MaintenanceOperatorConfig): Finding {
    const { inEffect } = maintenanceConfigConditions;
    if (objectKey(metadata) !== this.#key) return inEffect.make(false, "Ignored", `only ${this.#key} counts`);
    const problem = boundsProblem(spec);
    if (problem) return inEffect.make(false, "InvalidSpec", `nothing is admitted: spec.${problem}`);
    return inEffect.make(true, "InEffect", "the hub admits maintenance within this budget");
  }
}
