import type { BlockDevice } from "../../api/kinds/block-device.ts";
import { type LabelSelector, matchesSelector } from "../../api/label-selector.ts";
import { printable } from "../../api/printable.ts";
import { formatQuantity, parseQuantity } from "../../api/quantity.ts";
import { deviceConditions } from "../../api/reasons/storage.ts";
import { blockDevices } from "../../api/resources.ts";
import type { KubeClient } from "../../kube/client.ts";
import { MultiMap } from "../../kube/multi-map.ts";
import { readManifests } from "../manifest-files.ts";
import { type Columns, formatTable } from "../table.ts";
import { type Question, questionsIn } from "./questions.ts";

export interface PlanOptions {
  selector?: LabelSelector;
  filename?: string[];
  node?: string;
}

const columns: Columns<BlockDevice> = {
  NODE: ({ status }) => status?.nodeName ?? "",
  PATH: ({ status }) => status?.path ?? "",
  SIZE: ({ status }) => status?.size ?? "",
  MODEL: ({ status }) => status?.model ?? "",
  SERIAL: ({ status }) => status?.serial ?? "",
  NAME: ({ metadata }) => metadata.name,
  PLAN: ({ status }) =>
    status?.consumable ? "take" : `leave: ${deviceConditions.consumable.find(status?.conditions)?.message}`,
};

export function answer({ selector, node, obstacle }: Question, devices: readonly BlockDevice[]): string {
  if (obstacle) return printable(`It would take nothing: ${obstacle}.`);
  const place = ({ status }: BlockDevice): string => `${status?.nodeName} ${status?.path}`;
  const matching = devices
    .filter(
      ({ metadata, status }) =>
        (node === undefined || node === status?.nodeName) && matchesSelector(selector, metadata.labels),
    )
    .sort((left, right) => place(left).localeCompare(place(right), "en", { numeric: true }));
  if (matching.length === 0) return "No device matches.";
  const taken = matching.filter(({ status }) => status?.consumable);
  const bytes = taken.reduce((sum, { status }) => sum + parseQuantity(status?.size ?? 0), 0n);
  return `${formatTable(columns, matching)}\nIt would take ${taken.length} of ${matching.length}, with ${formatQuantity(bytes)} in all.`;
}

async function questionsFor(client: KubeClient, { selector, filename, node }: PlanOptions): Promise<Question[]> {
  if (!filename) return [{ selector: selector ?? {}, node }];
  if (selector) throw new Error("give --selector or --filename, not both");
  const all = await questionsIn(client, await readManifests(filename));
  return all.filter((each) => node === undefined || (each.node ?? node) === node);
}

export async function printPlan(client: KubeClient, options: PlanOptions): Promise<void> {
  const questions = await questionsFor(client, options);
  if (questions.length === 0) return console.log(printable(`Nothing in --filename is for node ${options.node}.`));
  const { items } = await client.list(blockDevices);
  const devicesOn = new MultiMap<BlockDevice>();
  for (const device of items) devicesOn.add(device.status?.nodeName ?? "", device);
  for (const question of questions) {
    if (question.title) console.log(printable(question.title));
    console.log(answer(question, question.node === undefined ? items : [...devicesOn.get(question.node)]));
  }
}
