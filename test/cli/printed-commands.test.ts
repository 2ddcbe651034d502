import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { createProgram } from "../../cli/program.ts";
import { parseTarget } from "../../cli/why/target.ts";
import { judgedKinds, rulesOf } from "../../diagnosis/rules.ts";

const commandNames = createProgram().commands.map((command) => command.name());

/** Parses with the real command line, and runs nothing. It throws what the user would be told. */
function parse(words: string[]) {
  const program = createProgram();
  let parsed;
  (function disarm(command) {
    command.exitOverride().configureOutput({ writeErr() {}, writeOut() {} });
    if (command.commands.length === 0) command.action(() => void (parsed = command));
    command.commands.forEach(disarm);
  })(program);
  program.parse(words, { from: "user" });
  return parsed;
}

/**
 * The words of each command in a text. One that is given to be run goes on to the end of its clause. One that stands
 * inside a sentence ends at the first plain word that is no subcommand and no flag's value.
 */
function commandsIn(text: string): string[][] {
  const pattern = new RegExp(
    `(: )?\\bnodeward ((?:${commandNames.join("|")})\\b(?:'[^']*'|\\.(?=\\w)|[^.;,)"\`\\n])*)`,
    "g",
  );
  return [...text.matchAll(pattern)].map(([, isWhole, clause]) => {
    const words = clause.trim().split(/ +/);
    let [command, length] = [createProgram(), 0];
    for (const word of words) {
      const subcommand = command.commands.find((each) => each.name() === word);
      const takesValue = command.options.some(
        (each) => each.required && [each.short, each.long].includes(words[length - 1]),
      );
      if (!isWhole && !subcommand && !takesValue && /^[a-z]+$/.test(word)) break;
      [command, length] = [subcommand ?? command, length + 1];
    }
    return words.slice(0, length);
  });
}

/** Each line of the programs that is no comment, with a name in place of whatever is filled in. */
function sourceLines(): [file: string, line: string][] {
  const files = ["api", "agent", "cli", "diagnosis", "hub", "kube"].flatMap((folder) =>
    readdirSync(folder, { recursive: true }).map((file) => join(folder, file)),
  );
  return files
    .filter((file) => file.endsWith(".ts") && !/^cli\/completion\/|^api\/kinds\//.test(file))
    .flatMap((file) =>
      readFileSync(file, "utf8")
        .replace(/\/\*\*[\s\S]*?\*\/|^\s*\/\/.*/gm, "")
        .replace(/[`"] \+\n\s*[`"]/g, "")
        .split("\n")
        .filter((line) => line.includes("nodeward "))
        .map((line) => [file, line.replace(/\$\{[^{}`]*\}/g, "name-1")]),
    );
}

/** These name a command, and do not ask anyone to run it as it stands. */
const mentions = [
  /nodeward why OBJECT follows/,
  /is not as nodeward backup restore writes it/,
  /heldBy\]: "nodeward migrate"/,
  /nodeward backup init makes one/,
];

describe("the commands that Nodeward prints", () => {
  it("are found in a text, and refused as the command line refuses them", () => {
    const text =
      "see nodeward kept --node a for more; or run: nodeward sandbox start hub. Then nodeward disk wipe helps";
    const [kept, start, wipe] = commandsIn(text);
    assert.deepEqual([parse(kept).opts().node, parse(start).args], ["a", ["hub"]]);
    assert.throws(() => parse(wipe), /missing required argument/);
    assert.throws(() => parse(["backup", "init", "a"]), /--endpoint/);
  });

  it("all parse, and leave no blank to fill in", () => {
    const found = sourceLines()
      .filter(([, line]) => !mentions.some((mention) => mention.test(line)))
      .flatMap(([file, line]) => commandsIn(line).map((words) => ({ file, words })));
    const failures = found.flatMap(({ file, words }) => {
      try {
        assert.ok(!words.some((word) => /^[A-Z]{2}/.test(word)), "it has a placeholder");
        parse(words);
        return [];
      } catch (error) {
        return [`${file}: nodeward ${words.join(" ")}: ${error.message}`];
      }
    });
    assert.deepEqual(failures, []);
    assert.ok(found.length > 50, `only ${found.length} were found`);
  });

  it("carry an object's text through a shell unchanged", () => {
    const location = { endpoint: "https://s3.example.com", bucket: "b", prefix: "it's $HOME" };
    const subject = { name: "a", namespace: "shop", node: "n", group: "g", claim: "shop/data", location };
    const fixes = judgedKinds.flatMap(rulesOf).flatMap(({ fixes = {} }) => Object.values(fixes));
    const parsed = fixes
      .flatMap((fix) => fix(subject).match(/(?<=nodeward ).*/) ?? [])
      .map((line) =>
        parse(
          execFileSync("sh", ["-c", `printf '%s\\n' ${line}`], { encoding: "utf8" })
            .trimEnd()
            .split("\n"),
        ),
      );
    const named = (name: string) => parsed.filter((command) => command.name() === name);
    assert.equal(named("init")[0].opts().prefix, location.prefix);
    assert.deepEqual(named("restore")[0].args, ["shop/data"]);
    // Every retirement that a fix asks for is of a node that is gone, and would otherwise wait for its agent.
    assert.deepEqual(
      named("retire").map((command) => command.opts().force),
      [true, true],
    );
  });

  it("include why with any kind that status names", () => {
    for (const kind of judgedKinds) assert.equal(parseTarget(`${kind}/a`).kind, kind);
  });
});
