import { csiDriverName } from "../../api/csi-names.ts";
import { isEncrypted, passphraseKeys, type SecretReference } from "../../api/encryption.ts";
import { objectKey } from "../../api/object.ts";
import { counted, someOf } from "../../api/wording.ts";
import { hasPlaceholder, keySecretIn } from "../../hub/claims/key-secret.ts";
import { volumeNameIn } from "../../hub/inventory/inventory.ts";
import { hasCode } from "../../kube/api-error.ts";
import { secrets } from "../../kube/built-in.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { persistentVolumes, storageClasses } from "../../kube/volume-kinds.ts";
import { accountOf, refusedTo } from "./api-checks.ts";
import { type CheckContext, failed, skipped, unless, type Verdict, warning } from "./check.ts";

function distinct(references: readonly SecretReference[]): SecretReference[] {
  return [...new Map(references.map((each) => [objectKey(each), each])).values()];
}

/** A placeholder stands for any value, so a right to all of them is asked for. A list or a watch shows a Secret too. */
async function readableBy(context: CheckContext, account: string, all: readonly SecretReference[]): Promise<string[]> {
  const known = (text: string): string | undefined => (hasPlaceholder(text) ? undefined : text);
  const asked = all.flatMap((secret) =>
    ["get", "list", "watch"].map((verb) => ({
      secret: objectKey(secret),
      right: { verb, group: "", resource: "secrets", namespace: known(secret.namespace), name: known(secret.name) },
    })),
  );
  const rights = asked.map(({ right }) => right);
  const refused = new Set(await refusedTo(context, account, rights));
  return [...new Set(asked.filter(({ right }) => !refused.has(right)).map(({ secret }) => secret))];
}

/** A mounted volume works without its Secret, until its pod restarts. Those that the caller may not read are passed over. */
async function withoutPassphrase({ client }: CheckContext, inUse: readonly SecretReference[]): Promise<string[]> {
  const lacking: string[] = [];
  await eachAtOnce(inUse, async (reference) => {
    try {
      if (!(await client.get(secrets, reference))?.data?.[passphraseKeys.current]) lacking.push(objectKey(reference));
    } catch (error) {
      if (!hasCode(error, 403)) throw error;
    }
  });
  return lacking.sort();
}

/** The kubelet hands a node only the Secrets of its own pods' volumes. The agents' account is the same on all nodes. */
export async function checkKeys(context: CheckContext): Promise<Verdict[]> {
  const [ofClasses, ofVolumes, hub, agents] = await Promise.all([
    context.all(storageClasses, ({ provisioner, parameters = {} }) =>
      provisioner === csiDriverName ? (keySecretIn(parameters) ?? []) : [],
    ),
    context.all(
      persistentVolumes,
      (pv) => (volumeNameIn(pv) && isEncrypted(pv) && pv.spec.csi?.nodeStageSecretRef) || [],
    ),
    context.deployment(),
    context.daemonSet(),
  ]);
  const inUse = distinct(ofVolumes.flat());
  const all = distinct([...inUse, ...ofClasses.flat()]);
  if (all.length === 0) return [skipped("no class or volume is encrypted")];
  const [byAgents, byHub, lacking] = await Promise.all([
    readableBy(context, accountOf(agents, "nodeward-agent"), all),
    readableBy(context, accountOf(hub, "nodeward-hub"), all),
    withoutPassphrase(context, inUse),
  ]);
  const findings = [
    byAgents.length > 0 &&
      failed(
        `the agents' own rights let any node read Secret ${someOf(byAgents, 5)}`,
        "take that namespace out of the value agent.workNamespaces and turn agent.clusterWideRights off, or keep passphrases in another namespace",
      ),
    byHub.length > 0 &&
      warning(
        `the hub may read Secret ${someOf(byHub, 5)}, though it never asks for it`,
        `keep passphrases in another namespace than ${context.namespace}`,
      ),
    lacking.length > 0 &&
      failed(
        `Secret ${someOf(lacking, 5)} is gone or has no ${passphraseKeys.current}, so its volumes will not open`,
        "create it again with the volumes' passphrase",
      ),
  ];
  return unless(
    findings,
    `neither the agents nor the hub may read the passphrases (${counted(inUse.length, "Secret")} in use)`,
  );
}
