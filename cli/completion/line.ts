/** Pure: reads a command line that is still being typed. Commander's own parser would refuse it. */

import type { Argument, Command, Option } from "commander";

/** Where the cursor is. */
export interface Place {
  command: Command;
  /** The values of the flags so far, and of their variables, under the names that commander gives them. */
  flags: Record<string, string | undefined>;
  /** The names of the flags so far that take no value. */
  switches: string[];
  /** The arguments so far. */
  args: string[];
  /** What the word is a value of. */
  slot?: Option | Argument;
  /** The word so far, without its `flagPrefix`. */
  typed: string;
  /** The `--name=` that the word begins with, if any. */
  flagPrefix: string;
}

type Progress = Pick<Place, "command" | "flags" | "switches" | "args"> & { awaiting?: Option; continuing?: Option };

/** As `orphans` stands for `orphans list`. Commander has no public way to ask. */
function orItsDefault(command: Command): Command {
  const { _defaultCommandName: name } = command as Command & { _defaultCommandName?: string };
  return command.commands.find((each) => each.name() === name) ?? command;
}

/** Reads `--name`, `--name=value`, `-n` and `-nvalue`. */
function flagIn(command: Command, word: string): { option?: Option; value?: string } {
  const [, name, value] = /^(--[^=]*)(?:=(.*))?$/s.exec(word) ?? /^(-.)(.+)?$/s.exec(word) ?? [];
  return { option: command.options.find(({ long, short }) => name && [long, short].includes(name)), value };
}

function withValue(before: Progress, option: Option, value: string): Progress {
  const flags = { ...before.flags, [option.attributeName()]: value };
  return { ...before, flags, awaiting: undefined, continuing: option.variadic ? option : undefined };
}

function withFlag(before: Progress, word: string): Progress {
  const after = { ...before, command: orItsDefault(before.command), continuing: undefined };
  const { option, value } = flagIn(after.command, word);
  if (!option) return after;
  if (!option.required) return { ...after, switches: [...after.switches, option.name()] };
  return value === undefined ? { ...after, awaiting: option } : withValue(after, option, value);
}

function advance(before: Progress, word: string): Progress {
  const { command, args, awaiting, continuing } = before;
  if (awaiting) return withValue(before, awaiting, word);
  if (word.startsWith("-")) return withFlag(before, word);
  if (continuing || (word === "help" && command.commands.length > 0)) return before;
  const subcommand = command.commands.find((each) => each.name() === word);
  return subcommand ? { ...before, command: subcommand } : { ...before, args: [...args, word] };
}

/** `words` follow the program's name. The last is the one to complete, and may be empty. */
export function placeOf(program: Command, words: readonly string[], env: NodeJS.ProcessEnv): Place {
  const typed = words.at(-1) ?? "";
  const progress = words.slice(0, -1).reduce(advance, { command: program, flags: {}, switches: [], args: [] });
  const { args, switches, awaiting, continuing } = progress;
  const isFlag = !awaiting && typed.startsWith("-");
  const command = isFlag ? orItsDefault(progress.command) : progress.command;
  const variables = command.options.map((each) => [each.attributeName(), each.envVar && env[each.envVar]]);
  const place = {
    command,
    args,
    switches,
    flags: { ...Object.fromEntries(variables), ...progress.flags },
    typed,
    flagPrefix: "",
  };
  if (!isFlag) return { ...place, slot: awaiting ?? continuing ?? argumentAt(command, args.length) };
  const { option, value } = flagIn(command, typed);
  if (!typed.startsWith("--") || !option || value === undefined) return place;
  return { ...place, slot: option, typed: value, flagPrefix: `${option.long}=` };
}

function argumentAt({ registeredArguments: all }: Command, at: number): Argument | undefined {
  return all[at] ?? all.find(({ variadic }) => variadic);
}

const quoted = /\\(.?)|'([^']*)'?|"((?:\\.|[^"\\])*)"?/gs;

/** Takes a shell's quotes off a word, also one that is still open. It expands nothing. */
export function unquoted(word: string): string {
  return word.replace(
    quoted,
    (_, escaped?: string, single?: string, double = "") =>
      escaped ?? single ?? String(double).replace(/\\([$`"\\])/g, "$1"),
  );
}

/** The words of a line that ends at the cursor. After a space, the last is empty. */
export function wordsOf(line: string): string[] {
  const words = [...line.matchAll(new RegExp(`(?:${quoted.source}|\\S)+`, "gs"))];
  const last = words.at(-1);
  const isInWord = last !== undefined && last.index + last[0].length === line.length;
  return [...words.map(([word]) => unquoted(word)), ...(isInWord ? [] : [""])];
}
