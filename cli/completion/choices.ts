/** Pure: what may stand at a place in the line. */

import { type Command, Option } from "commander";
import { drivers } from "../migrate/drivers.ts";
import { kindNamed, type WhyKind, whyKinds } from "../why/target.ts";
import type { Place } from "./line.ts";

export interface Choice {
  value: string;
  description?: string;
}

export interface ObjectNames {
  kind: WhyKind | "namespace" | "storageclass";
  /** As NAMESPACE/NAME, unless `-n` is given. */
  isQualified?: boolean;
  /** What stands before each name. */
  prefix?: string;
}

export type Offer = { choices: Choice[] } | ObjectNames | "files" | "contexts";

function among(values: readonly string[]): Offer {
  return { choices: values.map((value) => ({ value })) };
}

/** By the name of a flag or an argument, alone or behind that of its command. */
const offers: Record<string, Offer> = {
  "--context": "contexts",
  "--namespace": { kind: "namespace" },
  "--hub-namespace": { kind: "namespace" },
  "--node": { kind: "node" },
  "--pool": { kind: "pool" },
  "--store": { kind: "store" },
  "--claim": { kind: "claim" },
  "--volume": { kind: "volume" },
  "--storage-class": { kind: "storageclass" },
  node: { kind: "node" },
  device: { kind: "device" },
  store: { kind: "store" },
  backup: { kind: "backup" },
  claim: { kind: "claim", isQualified: true },
  "backup now claim": { kind: "claim" },
  "backup list claim": { kind: "claim" },
  "backup restore name": { kind: "backup", isQualified: true },
  "disk replace name": { kind: "group" },
  "disk replace --with": { kind: "device" },
  "migrate --from": among(drivers.map(({ name }) => name)),
  "volume move --from": { kind: "node" },
  "volume move --to": { kind: "node" },
  "volume move --to-group": { kind: "group" },
  ...Object.fromEntries(
    ["status", "promote", "pause", "resume", "undo"].map((verb): [string, Offer] => [
      `rollout ${verb} name`,
      { kind: "rollout" },
    ]),
  ),
};

function pathOf(command: Command): string[] {
  return command.parent ? [...pathOf(command.parent), command.name()] : [];
}

/** KIND/NAME, KIND/NAMESPACE/NAME, or the kind and the name as two words. */
function forWhy({ args: [first], typed }: Place): Offer {
  if (first === undefined && !typed.includes("/")) return among(whyKinds.map((kind) => `${kind}/`));
  const [word = "", ...rest] = (first === undefined ? typed : `${first}/${typed}`).split("/");
  const kind = first?.includes("/") ? undefined : kindNamed(word);
  return kind ? { kind, isQualified: rest.length > 1, prefix: first === undefined ? `${word}/` : "" } : among([]);
}

function subcommandsOrFlags({ command, typed }: Place): Choice[] {
  const help = command.createHelp();
  if (!typed.startsWith("-"))
    return help.visibleCommands(command).map((each) => ({ value: each.name(), description: each.description() }));
  return help
    .visibleOptions(command)
    .flatMap(({ long, short, description }) => [long, short].flatMap((value) => (value ? { value, description } : [])));
}

function forFlag(path: string, { flags, long = "" }: Option): Offer | undefined {
  return /<(file|dir)>/.test(flags) ? "files" : (offers[`${path} ${long}`] ?? offers[long]);
}

function forArgument(path: string, name: string, place: Place): Offer | undefined {
  if (path === "why") return forWhy(place);
  if (path === "backup restore" && place.switches.some((each) => /^(latest|cancel|undo|discard)$/.test(each)))
    return offers.claim;
  return offers[`${path} ${name}`] ?? offers[name];
}

export function offerAt(place: Place): Offer {
  const { command, slot } = place;
  if (!slot) return { choices: subcommandsOrFlags(place) };
  if (slot.argChoices) return among(slot.argChoices);
  const path = pathOf(command).join(" ");
  return (slot instanceof Option ? forFlag(path, slot) : forArgument(path, slot.name(), place)) ?? among([]);
}
