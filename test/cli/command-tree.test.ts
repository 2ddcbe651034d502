import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import type { Command } from "commander";
import { qualifiedName } from "../../cli/flags.ts";
import { createProgram } from "../../cli/program.ts";

function leavesOf(command: Command, path: string[] = []) {
  if (command.commands.length === 0) return [{ path: path.join(" "), command }];
  return command.commands.flatMap((each) => leavesOf(each, [...path, each.name()]));
}

describe("every command", () => {
  const neitherListsNorPlans = /^(hub|agent|ui|completion|sandbox .*)$/;
  const commands = leavesOf(createProgram()).filter(({ path }) => !neitherListsNorPlans.test(path));
  const flagOf = (command: Command, name: string) => command.options.find(({ long }) => long === name);
  const lacking = (has: (command: Command, path: string) => unknown) =>
    commands.filter(({ command, path }) => !has(command, path)).map(({ path }) => path);

  it("that lists or plans takes -o json and -o yaml", () => {
    assert.ok(commands.length > 25);
    const hasOutput = (command: Command) => {
      const { short, argChoices = [] } = flagOf(command, "--output") ?? {};
      return short === "-o" && argChoices.includes("json") && argChoices.includes("yaml");
    };
    assert.deepEqual(lacking(hasOutput), []);
  });

  it("that asks has a dry run", () => {
    assert.deepEqual(
      lacking((command) => !flagOf(command, "--yes") || flagOf(command, "--dry-run")),
      [],
    );
  });

  it("that takes a claim or a namespace takes -n", () => {
    const needsIt = (command: Command) =>
      flagOf(command, "--namespace") || command.registeredArguments.some((each) => each.name() === "claim");
    assert.deepEqual(
      lacking((command) => !needsIt(command) || flagOf(command, "--namespace")?.short === "-n"),
      [],
    );
  });

  it("has its document described in the manual", () => {
    const page = readFileSync("docs/reference/command.md", "utf8");
    assert.deepEqual(
      lacking((_, path) => new RegExp(`^\\|[^|]*\`${path}\``, "m").test(page)),
      [],
    );
  });
});

describe("a name beside -n", () => {
  it("gets that namespace, and may not have another", () => {
    assert.deepEqual(
      [qualifiedName("data", "shop"), qualifiedName("shop/data", "shop"), qualifiedName("shop/data", undefined)],
      ["shop/data", "shop/data", "shop/data"],
    );
    assert.throws(() => qualifiedName("shop2/data", "shop"), /shop2\/data is not in the namespace shop$/);
  });
});
