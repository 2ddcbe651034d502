import type { Capability } from "../../proto/generated/csi.ts";
import type { FsType } from "../node-volumes.ts";
import { CsiError, required } from "./csi-error.ts";

/** A request's capability, checked. */
export interface Access {
  block: boolean;
  /** Undefined leaves it to what the volume holds. */
  fsType: FsType | undefined;
  /** Without `ro` and `rw`. */
  options: string[];
  readOnly: boolean;
  /** It may be published at several targets at once. */
  shared: boolean;
}

const readerModes = ["SINGLE_NODE_READER_ONLY", "MULTI_NODE_READER_ONLY"];
const writerModes = ["SINGLE_NODE_WRITER", "SINGLE_NODE_SINGLE_WRITER", "SINGLE_NODE_MULTI_WRITER"];
/** The kubelet asks for the first with ReadWriteOnce, since the driver says that it knows that mode. */
const sharedModes = ["SINGLE_NODE_MULTI_WRITER", "MULTI_NODE_READER_ONLY"];

const plainOption = /^[a-z][a-z0-9_]*(=[\w.:+-]+)?$/;
/** An SELinux label may hold commas, and is then quoted. */
const labelOption = /^(fs|def|root)?context="[\w.:,-]+"$/;
/** These make mount(8) do something other than mount this volume here, or bring in another device. */
const foreignOption =
  /^(r?(bind|shared|slave|private|unbindable)|move|remount|loop|offset|sizelimit|encryption|u?helper|nofail|users?|owner|group|journal_(dev|path)|logdev|rtdev|source)(=|$)/;

export function isFsType(text: string | undefined): text is FsType {
  return text === "ext4" || text === "xfs";
}

/** A refusal names the option without its value, which the specification treats as a secret. */
function optionsOf(flags: readonly string[]): string[] {
  const options = flags.flatMap((flag) => flag.match(/(?:"[^"]*"|[^,])+/g) ?? []);
  const refused = options.find(
    (each) => foreignOption.test(each) || !(plainOption.test(each) || labelOption.test(each)),
  );
  if (refused === undefined) return options;
  const name = JSON.stringify(refused.split("=")[0]?.slice(0, 64));
  throw new CsiError("INVALID_ARGUMENT", `mount option ${name} is not allowed: it must be a plain filesystem option`);
}

function modeOf({ accessMode }: Capability): string {
  const mode = String(required(accessMode, "volume_capability.access_mode").mode);
  if (readerModes.includes(mode) || writerModes.includes(mode)) return mode;
  if (!mode.startsWith("MULTI_NODE")) throw new CsiError("INVALID_ARGUMENT", `access mode ${mode} is not known`);
  throw new CsiError("FAILED_PRECONDITION", `access mode ${mode} is not supported: a volume is on one node`);
}

export function accessOf(given: Capability | null): Access {
  const capability = required(given, "volume_capability");
  const { block, mount } = capability;
  if (!block === !mount) throw new CsiError("INVALID_ARGUMENT", "volume_capability needs either block or mount");
  const mode = modeOf(capability);
  const { fsType, mountFlags } = mount ?? { fsType: "", mountFlags: [] };
  if (fsType !== "" && !isFsType(fsType)) {
    const name = JSON.stringify(fsType.slice(0, 64));
    throw new CsiError("FAILED_PRECONDITION", `filesystem type ${name} is not supported: use ext4 or xfs`);
  }
  const options = optionsOf(mountFlags);
  return {
    block: !mount,
    fsType: fsType || undefined,
    options: options.filter((option) => option !== "ro" && option !== "rw"),
    readOnly: readerModes.includes(mode) || options.includes("ro"),
    shared: sharedModes.includes(mode),
  };
}

/** The options that belong to one mount and not to the filesystem, and that no later option takes back. */
export function mountFlagsOf({ options, readOnly }: Access): string[] {
  const restrictions = ["nosuid", "nodev", "noexec"].filter(
    (flag) => options.lastIndexOf(flag) > options.lastIndexOf(flag.slice(2)),
  );
  return readOnly ? ["ro", ...restrictions] : restrictions;
}
