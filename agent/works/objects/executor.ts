import type { Executor } from "../../../api/kinds/manifest-work.ts";
import { hasCode } from "../../../kube/api-error.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { isAllowed } from "../../../kube/reviews.ts";
import { describe, resourceAt } from "./address.ts";
import { ManifestError } from "./manifest-error.ts";
import type { Target } from "./targets.ts";

/** Throws unless the work's executor, if it has one, may itself do to the object all that the agent would. */
export async function checkExecutor(client: KubeClient, executor: Executor | undefined, target: Target): Promise<void> {
  if (!executor) return;
  const account = executor.subject?.serviceAccount;
  if (!account) throw new ManifestError("spec.executor.subject names no service account", { retry: "rarely" });
  const user = `system:serviceaccount:${account.namespace}:${account.name}`;
  const groups = ["system:serviceaccounts", `system:serviceaccounts:${account.namespace}`, "system:authenticated"];
  const { group, version, resource, namespace, name } = target;
  const verbs = ["create", "update", "patch", "get", ...(target.keep ? [] : ["delete"])];
  const answers = await Promise.all(
    verbs.map((verb) =>
      isAllowed(client, { user, groups, resourceAttributes: { group, version, resource, namespace, name, verb } }),
    ),
  );
  const denied = verbs.filter((_, at) => !answers[at]);
  if (denied.length > 0)
    throw new ManifestError(`the executor ${user} may not ${denied.join(", ")} ${describe(target)}`);
  if (group === "rbac.authorization.k8s.io" && target.strategy !== "ReadOnly")
    await checkEscalation(client, user, target);
}

/** Only the API server knows whether a role grants more than its author holds, so the executor tries a dry run. */
async function checkEscalation(client: KubeClient, user: string, target: Target): Promise<void> {
  try {
    await client.create(resourceAt(target), target.manifest, { dryRun: true, headers: { "impersonate-user": user } });
  } catch (error) {
    if (hasCode(error, 403)) throw new ManifestError(`the escalation check for the executor failed: ${error.message}`);
    // The check comes before the look-up that finds an object of that name.
    if (!hasCode(error, 409)) throw error;
  }
}
