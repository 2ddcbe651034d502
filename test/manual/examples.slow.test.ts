import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { needsRoot } from "../support/needs-root.ts";
import { commandChecker } from "./commands.ts";
import { excuseFor, notRun } from "./not-run.ts";
import { type Block, examplesOf, pageNamed, pages, proseOf, scriptOf } from "./pages.ts";
import { type Reader, seatReader } from "./reader.ts";
import { settingFor, unusedSettings } from "./settings.ts";

/** A reader goes from the one straight to the other, so no page may have used the spare disk before. */
const firstPages = ["start", "run-a-database"].map(pageNamed);
/** Their examples change the sandbox for good: they retire nodes, replace the hub, and install over it. */
const lastPages = ["retire-a-node", "sandbox", "high-availability", "install"].map(pageNamed);
const pagesInOrder = new Set([...firstPages, ...pages.filter((each) => !lastPages.includes(each)), ...lastPages]);

const examples = pages.flatMap(examplesOf);
const runnable = examples.filter((block) => !excuseFor(block));
const [up, down] = ["up", "down"].map((verb) =>
  runnable.find(({ page, text }) => page === pageNamed("start") && text.includes(`nodeward sandbox ${verb}`)),
);

describe("the manual's examples", () => {
  let reader: Reader;
  let check: (script: string) => Promise<void>;

  before(async () => {
    reader = await seatReader();
    check = commandChecker(reader);
  });
  after(() => reader?.leave());

  /** YAML is applied, and kept in a file so that it can be deleted again. */
  async function linesFor(block: Block): Promise<string> {
    const { complete = (text) => text } = settingFor(block);
    if (block.language === "yaml") {
      await reader.write(fileOf(block), complete(block.text));
      return `kubectl apply -f ${fileOf(block)}`;
    }
    const script = scriptOf(block);
    assert.ok(script, `a block of "${block.language}" cannot be run: list it in not-run.ts, or mark it as text`);
    await check(script);
    return complete(script);
  }

  async function follow(block: Block): Promise<void> {
    const { arrange, before = "", after = "", files = {}, input, until, prints } = settingFor(block);
    for (const [name, text] of Object.entries(files)) await reader.write(name, text);
    const script = [await arrange?.(reader), before, await linesFor(block), after].join("\n");
    const output = await reader.sh(script, { input, until });
    if (prints) assert.match(output, prints);
    const [heading] = (block.language === "console" && /^[A-Z][A-Z -]+$/m.exec(block.text)) || [];
    if (heading) assert.match(output, new RegExp(`^${heading.replace(/ +/g, " +")}$`, "m"));
  }

  describe("that no sandbox can run", () => {
    for (const block of examples.filter((each) => excuseFor(each) && scriptOf(each))) {
      it(`${block.place} has known commands and flags`, () => check(scriptOf(block)));
    }

    it("are listed with tests that exist, and nothing else is listed", () => {
      for (const entry of notRun) {
        if (entry.test) assert.ok(existsSync(entry.test), entry.test);
        assert.ok(examples.map(excuseFor).includes(entry), `no example has ${entry.has}`);
      }
      assert.deepEqual(unusedSettings(runnable), []);
    });

    it("include the commands in running text, which are known too", async () => {
      for (const span of spansLike(/^nodeward /)) await check(span);
    });

    it("would fail for an unknown program, command, flag or file", async () => {
      await assert.rejects(check("nodeward status && apt-get update"), /apt-get is not a known program/);
      await assert.rejects(check("nodeward rollout redo"), /has no redo/);
      await assert.rejects(check("nodeward hub --tls-cert"), /has no --tls-cert/);
      await assert.rejects(check("kubectl -n apps patch pvc data --pach"), /has no --pach/);
      await assert.rejects(check("helm install nodeward manifests/charts"), /no manifests\/charts/);
    });
  });

  describe("on a sandbox", () => {
    needsRoot();
    // As a hook, so that nothing is run if there is no sandbox.
    before(`${up.place} starts it`, () => follow(up));

    for (const page of pagesInOrder) {
      const blocks = runnable.filter((block) => block.page === page && block !== up && block !== down);
      for (const block of blocks) it(`${block.place} works`, () => follow(block));
      const applied = blocks.filter(({ language }) => language === "yaml").map((block) => `-f ${fileOf(block)}`);
      if (applied.length === 0) continue;
      it(`${page} has objects that can be deleted again`, () =>
        reader.sh(`kubectl delete --ignore-not-found --timeout 60s ${applied.join(" ")}`));
    }

    it("the queries in running text are answered", () =>
      reader.sh(spansLike(/^kubectl (-n \S+ )?(get|explain) /).join("\n")));

    it("manifests/examples is admitted", () => reader.sh("kubectl apply --dry-run=server -f manifests/examples/"));

    it(`${down.place} removes it`, async () => {
      await follow(down);
      await reader.sh("[ ! -e .sandbox ]");
    });
  });
});

/** Code in running text. */
function spansLike(pattern: RegExp): string[] {
  const spans = pages.flatMap((page) => proseOf(page).match(/`[^`]+`/g) ?? []).map((span) => span.slice(1, -1));
  const matching = spans.filter((span) => pattern.test(span));
  assert.ok(matching.length > 0);
  return matching;
}

function fileOf({ place }: Block): string {
  return `${place.replace(/\W/g, "-")}.yaml`;
}
