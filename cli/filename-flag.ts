import { Option } from "commander";
import { nonEmpty } from "./flags.ts";

/** kubectl's `-f`, which may be repeated and may list several. `readManifests` takes its value. */
export function filenameFlag(description: string): Option {
  return new Option("-f, --filename <file>", `a file, a directory, or - for standard input; ${description}`).argParser(
    (text, earlier: string[] | undefined) => [...(earlier ?? []), ...text.split(",").map(nonEmpty)],
  );
}
