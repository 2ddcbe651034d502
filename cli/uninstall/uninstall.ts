// `nodeward uninstall` removes Nodeward and leaves what it made. installed.ts finds the installation's objects, and
// release.ts takes our finalizers off the rest.

import type { BorrowedApi } from "../../api/borrowed-apis.ts";
import { keepFinalizer, keepLabel } from "../../api/install-names.ts";
import { kinds } from "../../api/kinds/index.ts";
import { isRunning } from "../../api/move-names.ts";
import { hasFinalizer, objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { appliedManifestWorks, nodeAgents, volumeMoves } from "../../api/resources.ts";
import { someOf } from "../../api/wording.ts";
import { ignoring } from "../../kube/api-error.ts";
import { namespaces } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { canI, isAllowed } from "../../kube/reviews.ts";
import { type OutputFlags, printNote, printResult } from "../output.ts";
import { waitFor } from "../poll.ts";
import { confirm } from "../terminal.ts";
import { type Found, findAll, findInstallation, findPods, groupOf, type Installation } from "./installed.ts";
import { describePlan, planOf } from "./plan.ts";
import { describe, findHeld, release } from "./release.ts";

export interface UninstallOptions extends OutputFlags {
  namespace?: string;
  apis?: BorrowedApi[];
  deleteCrds?: boolean;
  dryRun?: boolean;
  yes?: boolean;
  /** In milliseconds. */
  timeout: number;
}

/** With fewer rights, an applied object that cannot be read would pass for one that does not exist. */
async function requireClusterAdmin(client: KubeClient): Promise<void> {
  if (!(await canI(client, { group: "*", resource: "*", verb: "*" })))
    throw new Error("uninstalling takes a cluster admin's rights, which this user lacks");
}

/** Without a hub, a move would be left with its source fenced, or its claim between two PersistentVolumes. */
async function requireNoMove(client: KubeClient, { workloads }: Installation): Promise<void> {
  const running = (await ignoring([404], client.list(volumeMoves)))?.items.filter(isRunning) ?? [];
  if (running.length === 0 || workloads.length === 0) return;
  const names = someOf(running.map(({ metadata }) => objectKey(metadata)));
  throw new Error(`the VolumeMove ${names} is running: let it end, or delete it and wait until it is gone`);
}

function deleteAll(client: KubeClient, objects: readonly Found[]): Promise<void> {
  return eachAtOnce(objects, ({ resource, metadata }) =>
    client.delete(resource, { ...metadata, resourceVersion: undefined }),
  );
}

/** A pod on a node that is down never goes. Without rights it can do nothing, should the node come back. */
async function stopPrograms(client: KubeClient, found: Installation, options: UninstallOptions): Promise<void> {
  const { namespace } = found;
  const timeoutMs = options.timeout;
  await deleteAll(client, found.workloads);
  const pods = async (): Promise<string[]> => (await findPods(client, namespace)).map(({ metadata }) => metadata.name);
  await waitFor("the pods to end", async () => (await pods()).length === 0, { timeoutMs }).catch(async () =>
    printNote(options, `These pods have not ended, and lose their rights: ${someOf(await pods(), 5)}`),
  );
  await deleteAll(client, found.rights);
  for (const [account, { group, plural }] of [
    ["nodeward-hub", nodeAgents],
    ["nodeward-agent", appliedManifestWorks],
  ] as const) {
    const user = `system:serviceaccount:${namespace}:${account}`;
    const review = { user, resourceAttributes: { group, resource: plural, verb: "patch" } };
    const what = `${user} to lose its rights; delete the binding that still gives it some, and run this again`;
    await waitFor(what, async () => !(await isAllowed(client, review)), { timeoutMs });
  }
}

/** A finalizer that is still there is someone else's, who may take the CRD's deletion for an order to destroy. */
async function deleteKinds(client: KubeClient, found: Installation, timeoutMs: number): Promise<void> {
  const resources = kinds.map(({ resource }) => resource);
  const inUse = (await findAll(client, resources)).filter(({ metadata }) => metadata.finalizers?.length);
  const isInUse = (crd: Found): boolean => inUse.some(({ resource }) => resource.group === groupOf(crd));
  const unused = found.crds.filter((crd) => !isInUse(crd));
  const isOwn = (crd: Found): boolean => groupOf(crd) === nodeAgents.group;
  const remove = async (crd: Found): Promise<void> => {
    await unkeep(client, crd);
    await deleteAll(client, [crd]);
    await waitFor(`${describe(crd)} to go`, async () => !(await client.get(crd.resource, crd.metadata)), { timeoutMs });
  };
  // Our own go last, since they tell the next run which of the borrowed ones are ours.
  await eachAtOnce(
    unused.filter((crd) => !isOwn(crd)),
    remove,
  );
  if (unused.length === found.crds.length) await eachAtOnce(unused.filter(isOwn), remove);
  const kept = new Set(found.crds.filter(isInUse).map(groupOf));
  if (kept.size === 0) return deleteAll(client, found.kindPolicies);
  const users = inUse
    .filter(({ resource }) => kept.has(resource.group))
    .map((each) => `${describe(each)} (${each.metadata.finalizers?.join(" ")})`);
  throw new Error(
    printable(
      `the CRDs of ${[...kept].join(", ")} stay, and so do Nodeward's own, for others' finalizers on ${someOf(users, 5)}`,
    ),
  );
}

/** The keep policy is enforced for a moment after its deletion. */
async function unkeep(client: KubeClient, { resource, metadata }: Found): Promise<void> {
  await ignoring([404], client.patch(resource, metadata, { metadata: { labels: { [keepLabel]: null } } }));
}

async function deleteFittings(client: KubeClient, fittings: readonly Found[]): Promise<void> {
  for (const { resource, metadata } of fittings.filter((each) => hasFinalizer(each, keepFinalizer))) {
    const finalizers = metadata.finalizers?.filter((each) => each !== keepFinalizer);
    await ignoring([404], client.patch(resource, metadata, { metadata: { finalizers } }));
  }
  await deleteAll(client, fittings);
}

/** Each step can be repeated, so an interrupted run is finished by another. */
export async function uninstall(client: KubeClient, options: UninstallOptions): Promise<void> {
  await requireClusterAdmin(client);
  const planned = await findInstallation(client, options);
  await requireNoMove(client, planned);
  printResult(options, await planOf(client, planned, options.deleteCrds === true), describePlan);
  if (options.dryRun) return;
  await confirm("Uninstall Nodeward?", options);

  await stopPrograms(client, planned, options);
  // Only now can nothing more be added.
  const found = await findInstallation(client, planned);
  const failures = await release(client, await findHeld(client, found.apis));
  if (failures.length > 0) {
    for (const failure of failures) console.error(printable(failure));
    throw new Error(`${failures.length} objects keep their finalizers; mend the cause, and run this again`);
  }
  await deleteFittings(client, found.fittings);
  await unkeep(client, { resource: namespaces, metadata: { name: found.namespace } });
  if (options.deleteCrds) await deleteKinds(client, found, options.timeout);
  printNote(
    options,
    `Nodeward is uninstalled. Its namespace ${found.namespace} stays, with Helm's record of the release, if any.`,
  );
}
