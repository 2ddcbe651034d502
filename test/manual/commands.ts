import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import type { Reader } from "./reader.ts";

const keywords = ["do", "done", "until", "if", "then", "fi", "{", "}"];
/** Their arguments are not checked. */
const others = [
  ..."for set export source alias cd boot sed sleep gzip gunzip jq grpcurl printf openssl cut restic".split(" "),
  ..."lvs lvchange wipefs blkdiscard ssh docker git npx node bash".split(" "),
];
/** What lists the flags that a command's own help leaves out: the global ones, or those of its default subcommand. */
const furtherFlags = { kubectl: "kubectl options", "nodeward orphans": "nodeward orphans list --help" };

/** The words of each simple command, from its program on. Quoted text is one word, and is not looked into. */
function commandsOf(script: string): string[][] {
  const tokens = script.replaceAll("\\\n", " ").match(/#.*|(?:"[^"]*"|'[^']*'|[^\s|;&()])+|[\n|;&()]/g) ?? [];
  const commands: string[][] = [[]];
  for (const token of tokens) {
    const words = commands.at(-1);
    if (/^[#\n|;&()]/.test(token)) commands.push([]);
    else if (words.length > 0 || !(keywords.includes(token) || /^\w+=/.test(token))) words.push(token);
  }
  return commands.filter((words) => words.length > 0 && words[0] !== "[");
}

function flagsAmong(words: string[]): string[] {
  const own = words.includes("--") ? words.slice(0, words.indexOf("--")) : words;
  return own.flatMap((word) => /^\[?(--?[a-z][\w-]*)/.exec(word)?.[1] ?? []);
}

function checkNpm([verb, script, ...names]: string[]): void {
  const { scripts } = JSON.parse(readFileSync("package.json", "utf8"));
  assert.ok(["ci", "install", "pack", "start", "test", "run"].includes(verb), `npm has no ${verb}`);
  if (verb === "run") assert.ok(script in scripts, `package.json has no script ${script}`);
  if (script !== "bench") return;
  for (const name of names) assert.ok(existsSync(`test/bench/${name}.bench.ts`), `there is no benchmark ${name}`);
}

/** Gives a function that fails for an unknown program, subcommand, flag or file of ours. It only asks for help. */
export function commandChecker(reader: Reader) {
  const outputs = new Map<string, Promise<string>>();
  const outputOf = (line: string) => {
    if (!outputs.has(line)) outputs.set(line, reader.sh(line));
    return outputs.get(line);
  };
  const helpOf = (path: string[]) => outputOf(`${path.join(" ")} --help`);

  async function checkAgainstHelp(program: string, words: string[]): Promise<void> {
    const path = [program];
    for (const word of words.filter((each, at) => /^[a-z][a-z-]*$/.test(each) && words[at - 1] !== "-n")) {
      const [, subcommands] = (await helpOf(path)).split(/^.*Commands.*:$/m);
      if (subcommands === undefined) break;
      assert.match(await helpOf(path), new RegExp(`^  ${word} `, "m"), `${path.join(" ")} has no ${word}`);
      path.push(word);
    }
    const further = furtherFlags[program] ?? furtherFlags[path.join(" ")];
    const help = (await helpOf(path)) + (further ? await outputOf(further) : "");
    for (const flag of flagsAmong(words)) {
      assert.ok(new RegExp(`^ +(-\\w, )?${flag}[ ,=]`, "m").test(help), `${path.join(" ")} has no ${flag}`);
    }
  }

  return async (script: string): Promise<void> => {
    for (const [program, ...words] of commandsOf(script)) {
      for (const path of words.filter((word) => /^(manifests|test)\/[\w./-]*$/.test(word))) {
        assert.ok(existsSync(path), `there is no ${path}`);
      }
      if (["nodeward", "kubectl", "helm"].includes(program)) await checkAgainstHelp(program, words);
      else if (program === "npm") checkNpm(words);
      else assert.ok(others.includes(program), `${program} is not a known program`);
    }
  };
}
