import { agentPolicies } from "./agent-policy.ts";
import { borrowedApis } from "./borrowed-apis.ts";
import { crdOf } from "./crd.ts";
import { hubPolicy } from "./hub-policy.ts";
import { keepPolicy } from "./keep-policy.ts";
import { kinds } from "./kinds/index.ts";
import type { AnyObject } from "./object.ts";
import { portForwardPolicy } from "./port-forward-policy.ts";
import { rights } from "./rights.ts";
import { rolloutPolicy } from "./rollout-policy.ts";
import { userRoles } from "./user-roles.ts";
import { recordPolicy, workPolicy } from "./work-policy.ts";

/** What a cluster needs before it can hold our kinds, by file name under manifests/. */
export function apiObjects(): Map<string, AnyObject[]> {
  return new Map([
    ...kinds.map(crdOf).map((crd): [string, AnyObject[]] => [`crds/${crd.metadata.name}.yaml`, [crd]]),
    ["policies/appliedmanifestwork.yaml", recordPolicy()],
    ["policies/manifestwork.yaml", workPolicy()],
    ["policies/noderollout.yaml", rolloutPolicy()],
  ]);
}

/** What the chart's templates read, by file name under manifests/chart/generated/. */
export function chartData(): Map<string, unknown> {
  const crds = Object.entries({ ...borrowedApis, own: "nodeward.dev" }).map(([api, group]): [string, unknown] => [
    `crds-${api}.yaml`,
    kinds.filter(({ resource }) => resource.group === group).map(crdOf),
  ]);
  const policies = [...apiObjects()].filter(([file]) => file.startsWith("policies/"));
  const works = policies.filter(([file]) => file.includes("manifestwork")).flatMap(([, objects]) => objects);
  const always = policies.flatMap(([, objects]) => objects).filter((object) => !works.includes(object));
  return new Map([
    ...crds,
    ["policies.yaml", { always: [...always, ...keepPolicy()], works }],
    ["agent-policies.yaml", agentPolicies("RELEASE_NAMESPACE", "nodeward-agent")],
    ["hub-policy.yaml", hubPolicy("RELEASE_NAMESPACE", "nodeward-hub")],
    ["port-forward-policy.yaml", portForwardPolicy("RELEASE_NAMESPACE")],
    ["rights.yaml", rights],
    ["user-roles.yaml", userRoles],
  ]);
}
