/**
 * The layer between an encrypted volume and what a pod gets. It shows its mapping as a volume like any other, so the
 * layers above know nothing of it.
 */

import { readFile, stat } from "node:fs/promises";
import { isLuks, luksHeaderBytes, type Passphrases, passphraseKeys, passphrasesIn } from "../../api/encryption.ts";
import { type Mapping, mappingAt, mappingNameOf, mappingOn, WrongPassphraseError } from "../luks.ts";
import { deviceNumberOf } from "../mount-info.ts";
import { describeKeyFault, type HeldVolume, type KeyFault, type VolumeName } from "../node-volumes.ts";
import type { Call, Staging } from "./call.ts";
import { CsiError } from "./csi-error.ts";
import { examine } from "./filesystem.ts";
import { planLuks } from "./format-plan.ts";
import { mountsOf, sizeOfDevice } from "./mounts.ts";

type Keyed = Call & Pick<Staging, "id" | "volume">;

/** The tag reads `formatting` from before the header is written until there is something in it. */
async function seenThrough(volume: HeldVolume, { devicePath, deviceNumber }: Mapping): Promise<HeldVolume> {
  return {
    ...volume,
    devicePath,
    deviceNumber,
    sizeBytes: await sizeOfDevice(deviceNumber),
    content: volume.content === "formatting" ? volume.content : volume.content?.split(":")[1],
    record: (content) => volume.record(content === "formatting" ? content : `luks:${content}`),
    beneath: volume,
  };
}

/** The device that a pod's I/O goes to: the volume's mapping while it is open, and otherwise the volume itself. */
export async function topOf(volume: HeldVolume): Promise<HeldVolume> {
  const mapping = await mappingOn(volume.deviceNumber);
  return mapping ? seenThrough(volume, mapping) : volume;
}

export function holdTop<T>({ volumes }: Call, name: VolumeName, task: (top: HeldVolume) => Promise<T>): Promise<T> {
  return volumes.hold(name, async (volume) => task(await topOf(volume)));
}

/** The tag is how the claim learns of it. LVM takes none while a group lacks a disk, which must not hide the cause. */
async function noteKey({ volume, log }: Keyed, fault: KeyFault | undefined): Promise<void> {
  if (volume.key === fault) return;
  await volume.recordKey(fault).catch((err: unknown) => log.warn({ err }, "cannot record the key's fault"));
}

async function refuseKey(keyed: Keyed, fault: KeyFault): Promise<never> {
  await noteKey(keyed, fault);
  throw new CsiError("FAILED_PRECONDITION", `volume ${keyed.id}: ${describeKeyFault(fault)}`);
}

async function withPassphrases(
  keyed: Keyed,
  secrets: Record<string, string>,
  task: (passphrases: Passphrases) => Promise<void>,
): Promise<void> {
  const passphrases = passphrasesIn(secrets) ?? (await refuseKey(keyed, "missing"));
  await task(passphrases).catch((error: unknown) =>
    error instanceof WrongPassphraseError ? refuseKey(keyed, "wrong") : Promise.reject(error),
  );
  await noteKey(keyed, undefined);
}

/** Larger sectors are faster, but a raw device keeps those of its disk, which its pod may count on. */
async function sectorBytesOf({ volume, access }: Staging): Promise<number> {
  if (!access.block) return 4096;
  return Number(await readFile(`/sys/dev/block/${volume.deviceNumber}/queue/logical_block_size`, "utf8"));
}

/** Gives the volume's tag as it then is. */
async function makeHeaderIfBlank(staging: Staging, [passphrase]: Passphrases): Promise<string | undefined> {
  const { id, runner, luks, volume, access, mayFormat, log } = staging;
  const found = await examine(runner, id, volume);
  const hasKeyslots = await luks.hasKeyslots(volume.devicePath);
  const plan = planLuks({ ...found, ...volume, ...access, mayFormat, hasKeyslots });
  if (plan.action === "refuse") throw new CsiError("FAILED_PRECONDITION", `volume ${id} ${plan.why}`);
  if (plan.action === "open") return volume.content;
  await volume.record("formatting");
  log.info("encrypting volume");
  await luks.format(volume.devicePath, passphrase, await sectorBytesOf(staging));
  return "formatting";
}

/** An old copy, or a volume that `nodeward volume rekey` did not reach, still has a former passphrase. */
async function catchUp({ luks, volume, log }: Keyed, passphrases: Passphrases): Promise<void> {
  if (passphrases.length === 1) return;
  await luks.rekey(volume.devicePath, passphrases).then(
    (hasChanged) => hasChanged && log.info("changed the volume's passphrase"),
    (err: unknown) => log.warn({ err }, `cannot give the volume the passphrase in ${passphraseKeys.current}`),
  );
}

/** Opens the volume, after making its header if it is blank, and gives what the next layer is staged with. */
export async function openLuks(given: Staging, secrets: Record<string, string>): Promise<Staging> {
  const staging = { ...given, volume: given.volume.beneath ?? given.volume };
  const { id, luks, volume } = staging;
  let { content } = volume;
  await withPassphrases(staging, secrets, async (passphrases) => {
    content = await makeHeaderIfBlank(staging, passphrases);
    // A killed agent may have left it open, and it may have grown since.
    const left = await mappingOn(volume.deviceNumber);
    if (left) await luks.grow(volume.devicePath, passphrases, left.name);
    else await luks.open(volume.devicePath, passphrases, mappingNameOf(id));
    await catchUp(staging, passphrases);
  });
  const top = await topOf({ ...volume, content });
  if (!top.beneath) throw new CsiError("INTERNAL", `volume ${id} was opened, but the kernel shows no mapping on it`);
  // Zeros decrypt to noise, so only the tag can say that there is nothing inside.
  return { ...staging, volume: top, mayFormat: staging.mayFormat && content === "formatting" };
}

/** A raw volume's pod would get the ciphertext, and write plaintext over it. */
export function assertPlain({ id, volume }: Staging): void {
  if (!volume.beneath && !isLuks(volume.content)) return;
  const why = "is encrypted, but its PersistentVolume does not say so, and it is left as it is";
  throw new CsiError("FAILED_PRECONDITION", `volume ${id} ${why}`);
}

/** What the top device has once it has grown to its volume. */
export function usableBytesOf(top: HeldVolume): bigint {
  return top.beneath ? top.beneath.sizeBytes - luksHeaderBytes : top.sizeBytes;
}

export async function growLuks(
  call: Call,
  id: string,
  top: HeldVolume,
  secrets: Record<string, string>,
): Promise<void> {
  const { beneath: volume } = top;
  if (!volume || top.sizeBytes >= usableBytesOf(top)) return;
  await withPassphrases({ ...call, id, volume }, secrets, (passphrases) =>
    call.luks.grow(volume.devicePath, passphrases, mappingNameOf(id)),
  );
}

/** Does nothing while a mount needs the mapping. A bound device node does not keep the kernel from removing it. */
export async function closeLuks(call: Call, id: string): Promise<void> {
  const node = await stat(`/dev/mapper/${mappingNameOf(id)}`, { bigint: true }).catch(() => undefined);
  const mapping = node && (await mappingAt(`/sys/dev/block/${deviceNumberOf(node.rdev)}`));
  if (mapping?.name !== mappingNameOf(id) || (await mountsOf(call, mapping)).length > 0) return;
  await call.luks.close(mapping);
}
