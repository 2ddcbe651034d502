import { readFile } from "node:fs/promises";
import { parseAllDocuments } from "yaml";
import { findCondition } from "../../api/conditions.ts";
import { field } from "../../api/json.ts";
import type { BlockDevice } from "../../api/kinds/block-device.ts";
import { type LvmVolumeGroup, lvmVolumeGroupKind } from "../../api/kinds/lvm-volume-group.ts";
import { type LabelSelector, matchesSelector } from "../../api/label-selector.ts";
import { printable } from "../../api/printable.ts";
import { formatQuantity, parseQuantity } from "../../api/quantity.ts";
import { blockDevices, lvmVolumeGroups } from "../../api/resources.ts";
import { storageConditions } from "../../api/storage-names.ts";
import type { KubeClient } from "../../kube/client.ts";
import { type Columns, formatTable } from "../table.ts";

export interface PlanOptions {
  selector?: LabelSelector;
  filename?: string[];
  node?: string;
}

interface Question {
  title?: string;
  selector: LabelSelector | undefined;
  node: string | undefined;
}

const columns: Columns<BlockDevice> = {
  NODE: ({ status }) => status?.nodeName ?? "",
  PATH: ({ status }) => status?.path ?? "",
  SIZE: ({ status }) => status?.size ?? "",
  MODEL: ({ status }) => status?.model ?? "",
  SERIAL: ({ status }) => status?.serial ?? "",
  NAME: ({ metadata }) => metadata.name,
  PLAN: ({ status }) =>
    status?.consumable ? "take" : `leave: ${findCondition(status?.conditions, storageConditions.consumable)?.message}`,
};

function questionOf(document: unknown): Question {
  const title = `${lvmVolumeGroups.kind} ${String(field(field(document, "metadata"), "name"))}`;
  const [issue] = lvmVolumeGroupKind.spec?.safeParse(field(document, "spec")).error?.issues ?? [];
  if (issue) throw new Error(printable(`${title}: ${["spec", ...issue.path].join(".")}: ${issue.message}`));
  const { spec } = document as LvmVolumeGroup;
  return { title, selector: spec.blockDeviceSelector, node: spec.local.nodeName };
}

async function questionsIn(filename: string): Promise<Question[]> {
  const documents = parseAllDocuments(await readFile(filename, "utf8"), { version: "1.1" });
  const [error] = documents.flatMap(({ errors }) => errors);
  if (error) throw new Error(printable(`${filename}: ${error.message.split("\n", 1)[0]}`));
  const groups = documents
    .map((document): unknown => document.toJS())
    .filter((each) => field(each, "kind") === lvmVolumeGroups.kind);
  if (groups.length === 0) throw new Error(`${filename} holds no ${lvmVolumeGroups.kind}`);
  return groups.map(questionOf);
}

export function answer({ selector, node }: Question, devices: readonly BlockDevice[]): string {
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

export async function printPlan(client: KubeClient, { selector, filename, node }: PlanOptions): Promise<void> {
  if (selector && filename) throw new Error("give --selector or --filename, not both");
  const questions = filename
    ? (await Promise.all(filename.map(questionsIn))).flat()
    : [{ selector: selector ?? {}, node }];
  const { items } = await client.list(blockDevices);
  for (const question of questions.filter((each) => node === undefined || each.node === node)) {
    if (question.title) console.log(printable(question.title));
    console.log(answer(question, items));
  }
}
