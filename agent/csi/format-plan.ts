import { isLuks } from "../../api/encryption.ts";
import type { FsType, HeldVolume } from "../node-volumes.ts";
import { isFsType } from "./access.ts";

/** What was read from the device. */
export interface Probe {
  /** Of filesystems, partition tables, RAID, encryption and so on. */
  signatures: string[];
  /** The first 4 KiB, which LVM clears in a new volume. The rest of a thick one holds whatever its extents held. */
  head: Buffer;
}

interface FormatCase extends Probe, Pick<HeldVolume, "content" | "history"> {
  fsType: FsType | undefined;
  /** The PersistentVolume says that the volume was made empty. */
  mayFormat: boolean;
  readOnly: boolean;
}

type FormatPlan = { action: "mount" | "format"; fsType: FsType } | { action: "refuse"; why: string };

const xfsInProgressOffset = 126;

/** mkfs.ext4 writes its signature last. mkfs.xfs writes it first, with a mark that it takes off at the end. */
function isHalfMade({ content, signatures, head }: FormatCase): boolean {
  if (content !== "formatting") return false;
  return signatures.length === 0 || (signatures.join() === "xfs" && head[xfsInProgressOffset] === 1);
}

function whyNotBlank({ content, history, head }: FormatCase): string | undefined {
  if (content === "block") return "it has been used as a raw block device";
  if (content !== undefined) return `it has held ${content}, which may be damaged`;
  if (history === "written" || head.some((byte) => byte !== 0)) return "something has been written to it";
  return undefined;
}

function whyNotFormat(found: FormatCase): string | undefined {
  if (found.history === "copied") return "it is a copy of another volume";
  if (!found.mayFormat) return "its PersistentVolume does not say that it was made empty";
  if (found.readOnly) return "it is to be mounted read-only";
  return isHalfMade(found) ? undefined : whyNotBlank(found);
}

/**
 * lvcreate records a volume first and clears its start afterwards. A power cut in between leaves what the extents held
 * before, which cannot be told from data that was put there by hand. So it is neither mounted nor formatted.
 */
function mayBeLeftover({ mayFormat, content, history }: FormatCase): boolean {
  return mayFormat && content === undefined && history === undefined;
}

function planExisting(found: FormatCase): FormatPlan {
  const { signatures, content, fsType } = found;
  // A thick volume that has grown may have a former tenant's signature at its new end.
  const held = isFsType(content) && signatures.includes(content) ? content : signatures.join(" and ");
  if (mayBeLeftover(found))
    return {
      action: "refuse",
      why: `was made empty but holds ${held}, which may be a former volume's, and is left as it is`,
    };
  if (isFsType(held) && held === (fsType ?? held)) return { action: "mount", fsType: held };
  return { action: "refuse", why: `holds ${held}, not ${fsType ?? "ext4 or xfs"}, and is left as it is` };
}

/** Formats only where every witness agrees that there is nothing to lose. */
export function planFormat(found: FormatCase): FormatPlan {
  if (found.signatures.length > 0 && !isHalfMade(found)) return planExisting(found);
  const why = whyNotFormat(found);
  if (why) return { action: "refuse", why: `shows no filesystem, and is not formatted because ${why}` };
  return { action: "format", fsType: found.fsType ?? "ext4" };
}

type LuksPlan = { action: "open" | "format" } | { action: "refuse"; why: string };

const luksSignature = "crypto_LUKS";

function whyNotLuks(found: FormatCase & { hasKeyslots: boolean }): string | undefined {
  const { content, signatures, hasKeyslots } = found;
  if (content !== undefined && content !== "formatting" && !isLuks(content))
    return `holds ${content === "block" ? "a raw device's data" : content} that is not encrypted`;
  if (hasKeyslots)
    return mayBeLeftover(found) ? "was made empty but holds LUKS, which may be a former volume's" : undefined;
  const held = signatures.filter((each) => content !== "formatting" || each !== luksSignature).join(" and ");
  return held ? `holds ${held}, not LUKS2 with a passphrase` : undefined;
}

/** The same for the header of an encrypted volume. One that a passphrase may open is never written again. */
export function planLuks(found: FormatCase & { hasKeyslots: boolean }): LuksPlan {
  const foreign = whyNotLuks(found);
  if (foreign) return { action: "refuse", why: `is to be encrypted, but ${foreign}, and is left as it is` };
  if (found.hasKeyslots) return { action: "open" };
  const why = whyNotFormat({ ...found, signatures: [] });
  return why
    ? { action: "refuse", why: `shows no LUKS header, and is not formatted because ${why}` }
    : { action: "format" };
}
