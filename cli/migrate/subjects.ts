/** Pure: joins what the driver, Kubernetes, Nodeward and LVM each know of one volume. */
import { csiDriverName } from "../../api/csi-names.ts";
import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import type { KubeObject } from "../../api/object.ts";
import { handleOf, type PersistentVolume } from "../../kube/volume-kinds.ts";
import type { ForeignGroup, ForeignGroupVolume } from "../../proto/generated/status.ts";
import { isReleased, savedPvOf } from "./marks.ts";
import type { Survey } from "./survey.ts";

/** One volume that the driver has, or had. */
export interface Subject {
  handle: string;
  /** Theirs until the claim has come over, and then ours. It is absent in between. */
  pv?: PersistentVolume;
  record?: KubeObject;
  /** As it is, or as it is to be made. */
  volume?: LvmLogicalVolume;
  node?: string;
  vgName?: string;
  /** In LVM, while it lacks our tag. */
  found?: { group: ForeignGroup; volume: ForeignGroupVolume };
}

export function groupsOn({ nodes }: Survey, node: string | undefined): ForeignGroup[] {
  const groups = nodes.get(node ?? "");
  return Array.isArray(groups) ? groups : [];
}

function byName<T extends KubeObject>(objects: readonly T[]): Map<string, T> {
  return new Map(objects.map((object) => [object.metadata.name, object]));
}

/** A record is named as its PersistentVolume, which finds a claim that has been moved since it came over. */
function successorOf(record: KubeObject, pvs: ReadonlyMap<string, PersistentVolume>): Pick<Subject, "pv"> {
  const pv = pvs.get(record.metadata.name);
  return pv && isReleased(record) && handleOf(pv, csiDriverName) ? { pv } : {};
}

/** By the driver's handle. */
function gather({ driver, pvs, volumes, records }: Survey): Map<string, Subject> {
  const subjects = new Map<string, Subject>();
  const note = (handle: string | undefined, facts: Partial<Subject>): void => {
    if (handle) subjects.set(handle, { ...subjects.get(handle), ...facts, handle });
  };
  const pvsByName = byName(pvs);
  for (const volume of volumes) {
    const saved = savedPvOf(volume);
    if (saved) note(handleOf(saved, driver.name), { volume, pv: pvsByName.get(saved.metadata.name) });
  }
  for (const pv of pvs) note(handleOf(pv, driver.name), { pv });
  for (const record of records.get(driver.name) ?? []) {
    const where = driver.whereabouts?.(record);
    note(where?.handle, { record, node: where?.node, ...successorOf(record, pvsByName) });
  }
  return subjects;
}

function withLvm(survey: Survey, subject: Subject): Subject {
  const { record, volume, node } = subject;
  const recorded = record && survey.driver.whereabouts?.(record);
  const [vgName, lvName] = [subject.vgName ?? recorded?.vgName, recorded?.lvName ?? volume?.spec.actualLVNameOnTheNode];
  const [found, twin] = groupsOn(survey, node)
    .filter(({ name }) => !vgName || name === vgName)
    .flatMap((group) => group.volumes.filter(({ name }) => name === lvName).map((each) => ({ group, volume: each })));
  return found && !twin ? { ...subject, found, vgName: found.group.name } : { ...subject, vgName };
}

export function subjectsOf(survey: Survey): Subject[] {
  const [volumes, groups] = [byName(survey.volumes), byName(survey.groups)];
  return [...gather(survey).values()].map((gathered) => {
    const shared = volumes.get(gathered.handle);
    const subject = survey.driver.whereabouts ? gathered : { ...gathered, volume: shared, record: shared };
    const group = groups.get(subject.volume?.spec.lvmVolumeGroupName ?? "")?.spec;
    return withLvm(survey, {
      ...subject,
      ...(group && { node: group.local.nodeName, vgName: group.actualVGNameOnTheNode }),
    });
  });
}
