import { stringify } from "yaml";
import { printable, printableJson, printableYaml } from "../api/printable.ts";

/** A command that could not do its job exits with 1. This says that it could, and that what it looked at is unwell. */
export const troubleExitCode = 2;

export type Colour = "red" | "yellow" | "green" | "bold";

/** What is known of where the output goes. */
export interface Screen {
  /** Whether the cursor can be moved. */
  isTerminal: boolean;
  rows: number;
  columns: number;
  paint: (colour: Colour | undefined, text: string) => string;
}

const codes: Record<Colour, number> = { red: 31, yellow: 33, green: 32, bold: 1 };
const rowsWithoutTerminal = 50;

function wantsColour(env: NodeJS.ProcessEnv, isTerminal: boolean): boolean {
  if (env.NO_COLOR) return false;
  return env.FORCE_COLOR ? env.FORCE_COLOR !== "0" : isTerminal;
}

export function screenOf(stream: { isTTY?: boolean; rows?: number; columns?: number }, env: NodeJS.ProcessEnv): Screen {
  const isTerminal = stream.isTTY === true && env.TERM !== "dumb";
  const isColoured = wantsColour(env, isTerminal);
  return {
    isTerminal,
    rows: stream.rows || Number(env.LINES) || rowsWithoutTerminal,
    columns: stream.columns || Number.POSITIVE_INFINITY,
    paint: (colour, text) => (isColoured && colour ? `\x1b[${codes[colour]}m${text}\x1b[0m` : text),
  };
}

export interface OutputFlags {
  output?: "json" | "yaml";
}

/** Prints what a command has found or planned: as a document with `-o`, and otherwise in the words of `describe`. */
export function printResult<T extends object>(flags: OutputFlags, result: T, describe: (result: T) => string): void {
  const text = flags.output ? documentOf(result, flags.output) : describe(result);
  if (text !== "") console.log(text);
}

/** Prints any other line. With `-o` it goes to standard error, so that standard output has the document alone. */
export function printNote({ output }: OutputFlags, line: string): void {
  (output ? console.error : console.log)(printable(line));
}

/** For programs. `isStream` makes it one of several documents: a line of JSON, or YAML after `---`. */
export function documentOf(value: unknown, format: "json" | "yaml", isStream = false): string {
  if (format === "json") return printableJson(JSON.stringify(value, null, isStream ? 0 : 2));
  const yaml = stringify(value, {
    defaultStringType: "QUOTE_DOUBLE",
    defaultKeyType: "PLAIN",
    doubleQuotedAsJSON: true,
    aliasDuplicateObjects: false,
    compat: "yaml-1.1",
    lineWidth: 0,
  });
  return (isStream ? "---\n" : "") + printableYaml(yaml).trimEnd();
}
