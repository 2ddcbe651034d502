/** Answers a Tab in the form that kubectl expects of a plugin: a choice on each line, and then a directive. */

import { setTimeout as after } from "node:timers/promises";
import type { Command } from "commander";
import { printable } from "../../api/printable.ts";
import { type Choice, type Offer, offerAt } from "./choices.ts";
import { type Place, placeOf, unquoted, wordsOf } from "./line.ts";

/** A cluster that does not answer must not hold the prompt. */
const patienceMs = 5000;

const directives = { files: ":0", choices: ":4", choicesWithoutSpace: ":6" };

async function choicesFor(place: Place, offer: Offer): Promise<Choice[]> {
  if (offer === "files") return [];
  if (offer !== "contexts" && "choices" in offer) return offer.choices;
  const { contextNames, objectNames } = await import("./names.ts");
  const asking = offer === "contexts" ? contextNames(place) : objectNames(place, offer);
  // An error has no place in a line that is being typed, and the command will report it.
  const names = await Promise.race([asking.catch(() => []), after(patienceMs, [], { ref: false })]);
  return [...new Set(names)].filter((name) => !place.args.includes(name)).map((value) => ({ value }));
}

async function complete(place: Place): Promise<{ choices: Choice[]; directive: string }> {
  const offer = offerAt(place);
  const choices = (await choicesFor(place, offer)).filter(
    ({ value }) => value.startsWith(place.typed) && value === printable(value),
  );
  if (offer === "files") return { choices, directive: directives.files };
  const isUnfinished = choices.some(({ value }) => value.endsWith("/"));
  return { choices, directive: isUnfinished ? directives.choicesWithoutSpace : directives.choices };
}

export async function answer(program: Command, words: readonly string[]): Promise<string[]> {
  const { choices, directive } = await complete(placeOf(program, words, process.env));
  return [...choices.map(({ value, description }) => (description ? `${value}\t${description}` : value)), directive];
}

/** Bash replaces only `tail`, which follows the word's last `=` or `:`, and it quotes nothing. */
export async function answerBash(program: Command, [line = "", tail = ""]: readonly string[]): Promise<string[]> {
  const place = placeOf(program, wordsOf(line).slice(1), process.env);
  const { choices, directive } = await complete(place);
  const kept = place.typed.length - unquoted(tail).length;
  const escaped = (text: string): string => text.replace(/[^\p{L}\p{N}_@%+=:,./-]/gu, "\\$&");
  return [...choices.map(({ value }) => escaped(value.slice(kept))), directive];
}
