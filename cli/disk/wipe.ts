import { randomUUID } from "node:crypto";
import type { BlockDevice, BlockDeviceStatus } from "../../api/kinds/block-device.ts";
import { printable } from "../../api/printable.ts";
import { deviceConditions } from "../../api/reasons/storage.ts";
import { blockDevices } from "../../api/resources.ts";
import { type ConsumableReason, storageAnnotations, wipeableReasons } from "../../api/storage-names.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type OutputFlags, printNote, printResult } from "../output.ts";
import { waitFor } from "../poll.ts";
import { type Columns, formatTable } from "../table.ts";
import { confirm, interruption } from "../terminal.ts";

export interface WipeOptions extends OutputFlags {
  yes?: boolean;
  dryRun?: boolean;
  /** In milliseconds. */
  timeout: number;
}

const usedReasons: (ConsumableReason | undefined)[] = ["InVolumeGroup", "Mounted", "InUse"];

function conditionOf(status: BlockDeviceStatus | undefined): { reason?: ConsumableReason; message: string } {
  return deviceConditions.consumable.find(status?.conditions) ?? { message: "it has no status" };
}

/** The device's partitions, and what other nodes see of the same disk. */
function relativesOf(
  { nodeName, path, wwn, partUUID }: BlockDeviceStatus,
  all: readonly BlockDeviceStatus[],
): BlockDeviceStatus[] {
  const partitionPath = /\d$/.test(path) ? /^(p|-part)\d+$/ : /^(-part)?\d+$/;
  return all.filter((other) =>
    other.nodeName === nodeName
      ? other.path.startsWith(path) && partitionPath.test(other.path.slice(path.length))
      : wwn !== undefined && other.wwn === wwn && [undefined, other.partUUID].includes(partUUID),
  );
}

interface Contents extends Pick<BlockDeviceStatus, "path" | "size" | "model" | "serial"> {
  node: string;
  found: string;
}

function contentsOf(status: BlockDeviceStatus): Contents {
  const { nodeName: node, path, size, model, serial, fsType } = status;
  return { node, path, size, model, serial, found: fsType ?? conditionOf(status).message };
}

const columns: Columns<Contents> = {
  NODE: ({ node }) => node,
  PATH: ({ path }) => path,
  SIZE: ({ size }) => size,
  MODEL: ({ model }) => model,
  SERIAL: ({ serial }) => serial,
  FOUND: ({ found }) => found,
};

/** A request that gets no answer is taken back, so that it cannot strike long after anyone expects it. */
async function request(
  client: KubeClient,
  { metadata }: BlockDevice,
  contents: string,
  timeoutMs: number,
): Promise<void> {
  const { name, uid } = metadata;
  const ask = (value: string | null): Promise<unknown> =>
    client.patch(blockDevices, { name }, { metadata: { uid, annotations: { [storageAnnotations.wipe]: value } } });
  const interrupted = interruption();
  const answer = async (): Promise<BlockDevice | undefined> => {
    const device = await client.get(blockDevices, { name });
    if (!device) throw new Error(`${name} is gone from its node`);
    return device.metadata.annotations?.[storageAnnotations.wipe] === undefined ? device : undefined;
  };
  await ask(`${contents}:${randomUUID()}`);
  const { status } = await waitFor("the node's agent to answer", answer, {
    timeoutMs,
    giveUp: () => interrupted.throwIfAborted(),
  }).catch(async (error: unknown) => {
    await ask(null).catch(() =>
      console.error(`The request stands. Remove the annotation ${storageAnnotations.wipe} from ${name}.`),
    );
    throw error;
  });
  const outcome = deviceConditions.wiped.find(status?.conditions);
  if (outcome?.status !== "True")
    throw new Error(`the wipe failed: ${printable(outcome?.message ?? "it was called off")}`);
}

export async function wipeDisk(client: KubeClient, name: string, options: WipeOptions): Promise<void> {
  const device = await client.get(blockDevices, { name });
  if (!device?.status) throw new Error(`there is no BlockDevice ${printable(name)}; nodeward disk plan lists them`);
  const { status, metadata } = device;
  const where = printable(`${status.path} on ${status.nodeName}`);
  if (status.consumable)
    return printResult(options, { name, action: "None", devices: [] }, () => `${where} is blank already.`);
  const all = (await client.list(blockDevices)).items.flatMap((each) => each.status ?? []);
  const family = [status, ...relativesOf(status, all)];
  const used = family.find((each) => usedReasons.includes(conditionOf(each).reason));
  const contents = metadata.annotations?.[storageAnnotations.contents];
  const plan = { name, action: used || !contents ? "Refuse" : "Wipe", devices: family.map(contentsOf) };
  printResult(options, plan, ({ devices }) => formatTable(columns, devices));
  if (used || !contents) throw new Error(`${where} is not wiped: ${printable(refusalOf(status, used))}`);
  if (options.dryRun) return printNote(options, `${where} would be wiped.`);
  await confirm(`All data on ${where} is lost for good. Wipe it?`, options);
  await request(client, device, contents, options.timeout);
  printNote(options, `${where} is wiped. A group whose selector matches it takes it now.`);
}

function refusalOf(status: BlockDeviceStatus, used: BlockDeviceStatus | undefined): string {
  if (used) return `${used.path} on ${used.nodeName}: ${conditionOf(used).message}`;
  const { reason, message } = conditionOf(status);
  return wipeableReasons.includes(reason)
    ? `${message}, and it or a part of it is in use, excluded, read-only, unreadable or reached by another path`
    : message;
}
