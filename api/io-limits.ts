/** The limits on a claim's I/O, as a StorageClass, a VolumeAttributesClass and a PersistentVolume give them. */

import { csiDriverName } from "./csi-names.ts";
import { bytesOrZero, formatQuantity } from "./quantity.ts";

export const ioLimitNames = ["readIops", "writeIops", "readBytesPerSecond", "writeBytesPerSecond"] as const;

type IoLimitName = (typeof ioLimitNames)[number];

/** In decimal digits, as on the stream. "0" is no limit. */
export type IoLimits = Record<IoLimitName, string>;

export const noIoLimits: IoLimits = {
  readIops: "0",
  writeIops: "0",
  readBytesPerSecond: "0",
  writeBytesPerSecond: "0",
};

/**
 * On a PersistentVolume: the limits that its StorageClass had when it was made, as `readIops=500,writeIops=200`. So they
 * outlast the class, and go through a swap with the other annotations.
 */
export const ioLimitsAnnotation = "nodeward.dev/io-limits";

/** Kubernetes lets no claim go back to having no attributes class, so one must be able to lift a limit. */
const unlimited = "unlimited";

export interface LimitProblem {
  reason: "ClassNotFound" | "InvalidParameter";
  message: string;
}

type Parameters = Record<string, string>;

/** The kernel refuses a limit of 1, and counts operations in 32 bits. */
function iopsProblem(value: string): string | undefined {
  const isValid = value === unlimited || (/^[1-9]\d*$/.test(value) && Number(value) >= 2 && Number(value) <= 1e9);
  return isValid
    ? undefined
    : `${JSON.stringify(value)} is neither a whole number from 2 to 1000000000 nor ${unlimited}`;
}

/** Less than a block each second is a forgotten unit, and would hang the pod. */
function rateProblem(value: string): string | undefined {
  const isValid = value === unlimited || (bytesOrZero(value) >= 4096n && bytesOrZero(value) <= 1024n ** 5n);
  return isValid
    ? undefined
    : `${JSON.stringify(value)} is neither a size from 4Ki to 1Pi, like 50Mi, nor ${unlimited}`;
}

function isRate(name: IoLimitName): boolean {
  return name === "readBytesPerSecond" || name === "writeBytesPerSecond";
}

/** By parameter, what is wrong with a value. */
export const ioLimitChecks: ReadonlyMap<string, (value: string) => string | undefined> = new Map(
  ioLimitNames.map((name) => [name, isRate(name) ? rateProblem : iopsProblem]),
);

function problemIn(holder: string, parameters: Parameters): LimitProblem | undefined {
  const problems = Object.entries(parameters).flatMap(([name, value]) => {
    const check = ioLimitChecks.get(name);
    const problem = check ? check(value) : `it is unknown (there are ${ioLimitNames.join(", ")})`;
    return problem ? [`parameter ${name}: ${problem}`] : [];
  });
  return problems.length > 0 ? { reason: "InvalidParameter", message: `${holder}: ${problems.join("; ")}` } : undefined;
}

/** What keeps the VolumeAttributesClass of that name from being used. */
export function attributesProblemOf(
  name: string,
  found: { driverName: string; parameters?: Parameters } | undefined,
): LimitProblem | undefined {
  const holder = `VolumeAttributesClass ${name}`;
  if (!found) return { reason: "ClassNotFound", message: `waiting for ${holder} to exist, in storage.k8s.io/v1` };
  if (found.driverName === csiDriverName) return problemIn(holder, found.parameters ?? {});
  return { reason: "InvalidParameter", message: `${holder}: driverName is ${found.driverName}, not ${csiDriverName}` };
}

/** For a new PersistentVolume, from the parameters of its StorageClass. */
export function ioLimitsMark(parameters: Parameters = {}): Record<string, string> {
  const given = ioLimitNames.flatMap((name) => (name in parameters ? [`${name}=${parameters[name]}`] : []));
  return given.length > 0 ? { [ioLimitsAnnotation]: given.join(",") } : {};
}

/** Those of a PersistentVolume's annotation, each of which a valid attributes class may replace. */
export function ioLimitsOf(pvName: string, annotation: string, attributes: Parameters = {}): IoLimits | LimitProblem {
  const pairs = annotation.split(",").filter((pair) => pair.trim() !== "");
  const own: Parameters = Object.fromEntries(
    pairs.map((pair) => pair.split("=")).map(([name = "", ...value]) => [name.trim(), value.join("=").trim()]),
  );
  const given = { ...own, ...attributes };
  const limits = { ...noIoLimits };
  for (const name of ioLimitNames) limits[name] = String(bytesOrZero(given[name]));
  return problemIn(`annotation ${ioLimitsAnnotation} of PersistentVolume ${pvName}`, own) ?? limits;
}

/** Empty if there is none. Equal limits give equal texts. */
export function describeIoLimits(limits: IoLimits): string {
  return ioLimitNames
    .filter((name) => limits[name] !== "0")
    .map((name) => `${name}=${isRate(name) ? formatQuantity(BigInt(limits[name])) : limits[name]}`)
    .join(", ");
}
