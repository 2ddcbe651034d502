/**
 * `nodeward volume rekey`. One write gives the Secret the new passphrase and keeps the old one beside it. The driver
 * tries both, so from then on the volumes can be changed in any order, and the command can be cut off anywhere.
 */

import { readFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { isEncrypted, type Passphrases, passphraseKeys, passphrasesIn } from "../../api/encryption.ts";
import { type ObjectName, objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { volumeConditions } from "../../api/reasons/storage.ts";
import { type RekeyAnswer, rekeyAnnotations, rekeyAnswerOn, seal } from "../../api/rekey.ts";
import { lvmLogicalVolumeSnapshots, lvmLogicalVolumes, volumeBackups } from "../../api/resources.ts";
import { counted } from "../../api/wording.ts";
import { uuidOfVolume, volumeNameIn } from "../../hub/inventory/inventory.ts";
import { type DataObject, secrets } from "../../kube/built-in.ts";
import type { KubeClient } from "../../kube/client.ts";
import { eachAtOnce } from "../../kube/each-at-once.ts";
import { messageOf } from "../../kube/log.ts";
import { claims, persistentVolumes } from "../../kube/volume-kinds.ts";
import { type OutputFlags, printResult } from "../output.ts";
import { waitFor } from "../poll.ts";
import { type Columns, formatTable } from "../table.ts";
import { confirm } from "../terminal.ts";
import { type OldCopy, planRekey, type RekeyPlan, type RekeySurvey, valuesOf } from "./rekey-plan.ts";

export interface RekeyFlags extends OutputFlags {
  newKeyFile?: string;
  dryRun?: boolean;
  yes?: boolean;
  timeout: number;
}

const longestPassphraseBytes = 8192;

/** Byte for byte, as `kubectl create secret --from-file` takes it. The kubelet passes on only text. */
async function readPassphrase(file: string): Promise<string> {
  const bytes = await (file === "-" ? buffer(process.stdin) : readFile(file));
  const text = bytes.toString();
  if (text.trim() !== "" && bytes.length <= longestPassphraseBytes && Buffer.from(text).equals(bytes)) return text;
  throw new Error(`--new-key-file must hold UTF-8 text of at most ${longestPassphraseBytes} bytes that is not blank`);
}

async function secretOf(client: KubeClient, name: ObjectName): Promise<DataObject> {
  const claim = await client.get(claims, name);
  if (!claim) throw new Error(`there is no claim ${objectKey(name)}`);
  const pv = claim.spec.volumeName ? await client.get(persistentVolumes, { name: claim.spec.volumeName }) : undefined;
  if (!pv || !volumeNameIn(pv)) throw new Error(`claim ${objectKey(name)} is not bound to a volume of ours`);
  const reference = isEncrypted(pv) && pv.spec.csi?.nodeStageSecretRef;
  if (!reference) throw new Error(`claim ${objectKey(name)} is not encrypted`);
  const secret = await client.get(secrets, reference);
  if (secret) return secret;
  throw new Error(`there is no Secret ${objectKey(reference)}; create it with the volume's present passphrase`);
}

async function surveyFor(client: KubeClient, claim: ObjectName): Promise<RekeySurvey> {
  const secret = await secretOf(client, claim);
  const [pvs, volumes, snapshots, backups] = await Promise.all([
    client.list(persistentVolumes),
    client.list(lvmLogicalVolumes),
    client.list(lvmLogicalVolumeSnapshots),
    client.list(volumeBackups),
  ]);
  return { secret, pvs: pvs.items, volumes: volumes.items, snapshots: snapshots.items, backups: backups.items };
}

async function rekeyVolume(
  client: KubeClient,
  name: string,
  passphrases: Passphrases,
  timeoutMs: number,
): Promise<void> {
  const volume = await client.get(lvmLogicalVolumes, { name });
  const uuid = volume && uuidOfVolume(volume);
  if (!volume || !uuid) throw new Error("its LVMLogicalVolume is gone, or has no volume");
  const undelivered = volumeConditions.delivered.find(volume.status?.conditions);
  if (undelivered?.reason === "AgentDisconnected") throw new Error(undelivered.message);
  const request = crypto.randomUUID();
  const ask = (id: string | null, sealed: string | null): Promise<unknown> => {
    const annotations = {
      [rekeyAnnotations.request]: id,
      [rekeyAnnotations.sealed]: sealed,
      [rekeyAnnotations.answer]: null,
    };
    return client.patch(lvmLogicalVolumes, { name }, { metadata: { uid: volume.metadata.uid, annotations } });
  };
  const answered = (...phases: RekeyAnswer["phase"][]): Promise<RekeyAnswer> => {
    const look = async (): Promise<RekeyAnswer | undefined> => {
      const answer = rekeyAnswerOn((await client.get(lvmLogicalVolumes, { name })) ?? volume, request);
      return answer && phases.includes(answer.phase) ? answer : undefined;
    };
    return waitFor("its node to answer", look, { timeoutMs });
  };
  try {
    await ask(request, null);
    await ask(request, seal(passphrases, (await answered("Waiting")).publicKey, uuid));
    const { phase, message } = await answered("Succeeded", "Failed");
    if (phase === "Failed") throw new Error(message);
  } finally {
    await ask(null, null);
  }
}

function describeCopies({ oldCopies, secret }: RekeyPlan): string[] {
  if (oldCopies.length === 0) return ["No snapshot or backup in this cluster needs an earlier passphrase."];
  const columns: Columns<OldCopy> = {
    KIND: ({ kind }) => kind,
    NAME: ({ name }) => name,
    CUT: ({ cutAt }) => cutAt,
    NEEDS: ({ needs }) => needs ?? "any earlier one",
  };
  return [
    "These copies keep the passphrase that they were made with:",
    formatTable(columns, oldCopies),
    printable(
      `They can be restored while Secret ${secret} has that entry. Whoever has one of them and its passphrase can still read the volume.`,
    ),
  ];
}

function describe(plan: RekeyPlan, isDone: boolean): string {
  const { secret, keptAs, volumes } = plan;
  const columns: Columns<RekeyPlan["volumes"][number]> = {
    CLAIM: ({ claim }) => claim,
    VOLUME: ({ volume }) => volume,
    ...(isDone && { RESULT: ({ failure }) => (failure === undefined ? "Changed" : `Not changed: ${failure}`) }),
  };
  const kept = isDone ? "has the new passphrase, and keeps" : "will get the new passphrase, and keep";
  const head = keptAs ? `Secret ${secret} ${kept} the old one in ${keptAs}.` : `Secret ${secret} stays as it is.`;
  return [printable(head), "", formatTable(columns, volumes), "", ...describeCopies(plan)].join("\n");
}

/** Fails if the Secret has changed since it was read, so no passphrase is ever overwritten unseen. */
function replacePassphrase(
  client: KubeClient,
  secret: DataObject,
  keptAs: string,
  passphrase: string,
): Promise<DataObject> {
  const { current } = passphraseKeys;
  const data = { [keptAs]: secret.data?.[current], [current]: Buffer.from(passphrase).toString("base64") };
  const { uid, resourceVersion } = secret.metadata;
  return client.patch(secrets, secret.metadata, { metadata: { uid, resourceVersion }, data });
}

async function carryOut(client: KubeClient, plan: RekeyPlan, secret: DataObject, flags: RekeyFlags): Promise<void> {
  const passphrases = passphrasesIn(valuesOf(secret)) as Passphrases;
  await eachAtOnce(plan.volumes, async (row) => {
    await rekeyVolume(client, row.volume, passphrases, flags.timeout).catch((error: unknown) => {
      row.failure = messageOf(error);
    });
  });
  printResult(flags, plan, () => describe(plan, true));
  const left = plan.volumes.filter(({ failure }) => failure !== undefined).length;
  if (left === 0) return;
  throw new Error(
    `${counted(left, "volume")} could not be changed. Keep the Secret as it is, and run this again without --new-key-file; a volume's next mount changes it too`,
  );
}

async function confirmShared({ secret, volumes }: RekeyPlan, flags: RekeyFlags): Promise<void> {
  const shared = printable(`Secret ${secret} opens ${volumes.length} volumes`);
  // Standard input has been read to its end.
  if (flags.newKeyFile === "-" && !flags.yes) throw new Error(`${shared}, and nothing was changed: give --yes`);
  await confirm(`${shared}. Change them all?`, flags);
}

export async function rekey(client: KubeClient, claim: ObjectName, flags: RekeyFlags): Promise<void> {
  const passphrase = flags.newKeyFile === undefined ? undefined : await readPassphrase(flags.newKeyFile);
  const survey = await surveyFor(client, claim);
  const plan = planRekey(survey, passphrase, Date.now());
  if (flags.dryRun)
    return printResult(flags, plan, () => `${describe(plan, false)}\n\nThis was a dry run, and nothing was changed.`);
  const { keptAs, volumes } = plan;
  if (!keptAs || passphrase === undefined) return carryOut(client, plan, survey.secret, flags);
  if (volumes.length > 1) await confirmShared(plan, flags);
  await carryOut(client, plan, await replacePassphrase(client, survey.secret, keptAs, passphrase), flags);
}
