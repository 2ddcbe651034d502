import { printable } from "../../api/printable.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { volumeOutages } from "../../api/storage-names.ts";
import { uuidOfPv, uuidOfVolume } from "../../hub/inventory/inventory.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type OutputFlags, printNote, printResult } from "../output.ts";
import { waitFor } from "../poll.ts";
import { confirm } from "../terminal.ts";
import { isAwaited, type Orphan, type Survey, survey, volumeFor } from "./survey.ts";

export interface RemoveOptions extends OutputFlags {
  yes?: boolean;
  dryRun?: boolean;
  timeout: number;
}

function removable({ orphans, pvs, volumes }: Survey, uuid: string): Orphan {
  const volume = volumes.find((each) => uuidOfVolume(each) === uuid);
  if (volume) throw new Error(`volume ${uuid} is no orphan: it belongs to LVMLogicalVolume ${volume.metadata.name}`);
  const [orphan, twin] = orphans.filter((each) => each.uuid === uuid);
  if (!orphan) throw new Error(printable(`no node lists an orphan with the UUID ${uuid}; see nodeward orphans`));
  if (twin) throw new Error(`nodes ${orphan.node} and ${twin.node} both see volume ${uuid}, as on a shared disk`);
  const pv = pvs.find((each) => uuidOfPv(each) === uuid);
  if (pv) throw new Error(`PersistentVolume ${pv.metadata.name} uses volume ${uuid}; adopt it, or delete that first`);
  return orphan;
}

function describe(orphan: Orphan & { isAwaited: boolean }): string {
  const { uuid, volumeGroup, name, node, size, claim } = orphan;
  const whose = claim
    ? ` It holds the data of claim ${claim}${orphan.isAwaited ? ", which will then get an empty volume" : ""}.`
    : "";
  return printable(`Volume ${uuid} is ${volumeGroup}/${name} on node ${node}, with ${size}.${whose}`);
}

/** Under its old name the volume is the object's own even if its wipe has begun. */
function nameFor({ volumes }: Survey, { ownerKind, ownerName, uuid }: Orphan): string {
  const isFree = ownerKind === lvmLogicalVolumes.kind && !volumes.some(({ metadata }) => metadata.name === ownerName);
  return isFree ? ownerName : `orphan-${uuid.toLowerCase()}`;
}

/** An agent removes only what an object's deletion names, so the orphan is given an object, which is then deleted. */
export async function removeOrphan(client: KubeClient, uuid: string, options: RemoveOptions): Promise<void> {
  const before = await survey(client);
  const asked = removable(before, uuid);
  volumeFor(before, asked, asked.ownerName);
  printResult(options, { ...asked, isAwaited: isAwaited(before, asked) }, describe);
  if (options.dryRun) return printNote(options, "It would be destroyed.");
  await confirm("Destroy it for good?", options);
  // It may have been adopted while the question stood.
  const found = await survey(client);
  const orphan = removable(found, uuid);
  const { metadata } = await client.create(lvmLogicalVolumes, volumeFor(found, orphan, nameFor(found, orphan)));
  const { name, uid } = metadata;
  const status = async () => (await client.get(lvmLogicalVolumes, { name }))?.status;

  async function answer() {
    const { phase = "Pending", conditions } = (await status()) ?? {};
    return phase !== "Pending" && volumeConditions.ready.find(conditions);
  }
  async function isGone(): Promise<boolean> {
    const left = await status();
    if (left) throw new Error(left.reason ?? "its node has not answered");
    return true;
  }
  const wait = { timeoutMs: options.timeout };
  const { reason, message } = await waitFor(`LVMLogicalVolume ${name} to take the orphan over`, answer, wait);
  await client.delete(lvmLogicalVolumes, { name, uid });
  await waitFor(`LVMLogicalVolume ${name} to go`, isGone, wait);
  if (reason !== "Created" && !volumeOutages.includes(reason))
    throw new Error(printable(`volume ${uuid} was not removed: ${message}`));
  printNote(options, `Volume ${uuid} is removed.`);
}
