import assert from "node:assert/strict";
import fc from "fast-check";
import { shellWord } from "../../../api/printable.ts";
import { answer, answerBash } from "../../../cli/completion/answer.ts";
import { offerAt } from "../../../cli/completion/choices.ts";
import { placeOf, wordsOf } from "../../../cli/completion/line.ts";
import { createProgram } from "../../../cli/program.ts";

describe("completion", () => {
  const program = createProgram();
  const at = (line: string, env = {}) => placeOf(program, wordsOf(line), env);
  const offered = async (line: string) => (await answer(program, wordsOf(line))).map((each) => each.split("\t")[0]);

  it("offers subcommands, flags and their choices, and nothing that is hidden", async () => {
    const cases = {
      ro: ["rollout", ":4"],
      "help ro": ["rollout", ":4"],
      "rollout p": ["plan", "promote", "pause", ":4"],
      "sandbox sta": ["start", ":4"],
      "retire n --re": ["--release-claims", "--restore-claims", ":4"],
      "orphans --no": ["--node", ":4"],
      "kept -o ": ["json", "yaml", ":4"],
      "kept --output=y": ["yaml", ":4"],
      "completion ": ["bash", "zsh", "fish", ":4"],
      "disk plan -f ": [":0"],
      "why clai": ["claim/", ":6"],
      "retire n ": [":4"],
      "retire --timeout -": [":4"],
      "absent --absent=x": [":4"],
    };
    for (const [line, wanted] of Object.entries(cases)) assert.deepEqual(await offered(line), wanted, line);
  });

  it("knows which objects a word names", () => {
    const cases = {
      "maintenance start --reason 'new kernel' --urgent ": { kind: "node" },
      "maintenance start -nshop ": { kind: "node" },
      "rollout undo ": { kind: "rollout" },
      "volume move ": { kind: "claim", isQualified: true },
      "volume move a/b --to-group=": { kind: "group" },
      "backup now one two ": { kind: "claim" },
      "backup restore ": { kind: "backup", isQualified: true },
      "backup restore --latest ": { kind: "claim", isQualified: true },
      "disk replace g --with one ": { kind: "device" },
      "why pvc/d": { kind: "claim", isQualified: false, prefix: "pvc/" },
      "why pvc/shop/": { kind: "claim", isQualified: true, prefix: "pvc/" },
      "why sts d": { kind: "statefulset", isQualified: false, prefix: "" },
      "status --context ": "contexts",
    };
    for (const [line, wanted] of Object.entries(cases)) assert.deepEqual(offerAt(at(line)), wanted, line);
  });

  it("takes the cluster and the namespace from the line, and else from their variables", () => {
    const env = { NODEWARD_CONTEXT: "usual", NODEWARD_KUBECONFIG: "file" };
    const { context, kubeconfig, namespace } = at("backup now --context=other -nshop ", env).flags;
    assert.deepEqual([context, kubeconfig, namespace], ["other", "file", "shop"]);
  });

  it("reads any words back from a line, also with a quote left open", () => {
    fc.assert(
      fc.property(fc.array(fc.string(), { minLength: 1 }), (words) => {
        assert.deepEqual(wordsOf(words.map(shellWord).join(" ")), words);
      }),
    );
    assert.deepEqual(wordsOf(String.raw`a\ b "c \" d" 'e `), ["a b", 'c " d', "e "]);
  });

  it("gives bash only the part that it replaces", async () => {
    assert.deepEqual(await answerBash(program, ["nodeward kept --output=j", "j"]), ["json", ":4"]);
  });
});
