import assert from "node:assert/strict";
import { ignoredPaths } from "../../../../agent/works/objects/ignored-fields.ts";
import { deployment, objectOf, secret, secretValue, sharedEvaluator } from "./fixtures.ts";

describe("ignored paths", () => {
  const select = async (rule: object, object = deployment) =>
    (await ignoredPaths(sharedEvaluator(), rule, object)).map((path) =>
      path.join(" ").replace("spec template spec containers ", ""),
    );
  const jq = (expression: string, object = deployment) => select({ jqPathExpressions: [expression] }, object);
  const containers = ".spec.template.spec.containers";

  it("gives a location once, whichever languages name it", async () => {
    const rule = {
      jsonPaths: [`${containers}[?(@.name=="log")].image`],
      jsonPointers: ["/spec/template/spec/containers/1/image"],
      jqPathExpressions: [`${containers}[] | select(.name == "log") | .image`],
    };
    for (const one of [rule, ...Object.entries(rule).map((entry) => Object.fromEntries([entry]))]) {
      assert.deepEqual(await ignoredPaths(sharedEvaluator(), one, deployment), [
        ["spec", "template", "spec", "containers", 1, "image"],
      ]);
    }
  });

  it("reads a pointer's escapes, and digits as a key in a map", async () => {
    const object = objectOf("v1", "ConfigMap", { data: { "a/b": "", "~1": null, 0: "" } });
    const found = await ignoredPaths(
      sharedEvaluator(),
      { jsonPointers: ["/data/a~1b", "/data/~01", "/data/0"] },
      object,
    );
    assert.deepEqual(found, [
      ["data", "a/b"],
      ["data", "~1"],
      ["data", "0"],
    ]);
  });

  it("selects nothing for what is missing", async () => {
    const list = containers.replaceAll(".", "/");
    const rule = {
      jsonPaths: [".spec.missing.x", `${containers}[2]`],
      jsonPointers: ["/spec/missing/x", "/spec/constructor", `${list}/2`, `${list}/-`, `${list}/01`, `${list}/-1`],
      jqPathExpressions: [".spec.missing.x", ".spec.missing[].x", `${containers}[2]`, "empty"],
    };
    assert.deepEqual(await select(rule), []);
  });

  it("goes on past a list that one item lacks", async () => {
    assert.deepEqual(await jq(`${containers}[].env[] | select(.name != "[]").value`), ["1 env 0 value"]);
  });

  it("turns jq's slices and negative indexes into locations", async () => {
    assert.deepEqual(await jq(`${containers}[-1].name # the sidecar`), ["1 name"]);
    assert.deepEqual(await jq(`${containers}[0].args[1:-1]`), ["0 args 1", "0 args 2"]);
    assert.deepEqual(await jq(`${containers}[0].args | .[:1], .[1:][1:][-1]`), ["0 args 0", "0 args 3"]);
    assert.deepEqual(await jq(`${containers}[1:][].name`), ["1 name"]);
  });

  it("runs real jq", async () => {
    assert.deepEqual(await jq('.. | objects | select(.image? // "" | test("^APP"; "i")) | .image'), ["0 image"]);
  });

  it("names a bad expression and its field", async () => {
    for (const [rule, message] of [
      [{ jsonPaths: [".a["] }, /^jsonPaths "\.a\[": expected/],
      [{ jsonPointers: ["spec"] }, /^jsonPointers "spec": it must start with \//],
      [{ jsonPointers: ["/a~b"] }, /write ~ as ~0/],
      [{ jsonPointers: [""] }, /whole object/],
      [{ jqPathExpressions: ["."] }, /whole object/],
      [{ jqPathExpressions: [".a b"] }, /^jqPathExpressions "\.a b": syntax error/],
      [{ jqPathExpressions: [".spec.replicas + 1"] }, /Invalid path expression/],
      [{ jqPathExpressions: [".kind.x"] }, /Cannot index string/],
      [{ jqPathExpressions: ["halt"] }, /not a path expression/],
    ] as const) {
      await assert.rejects(select(rule), { name: "ExpressionError", message });
    }
  });

  it("quotes nothing of a Secret in an error", async () => {
    const failing = ["error", "halt_error(3)", "@base64d | error", "tonumber", "debug | .x", "ascii_downcase"];
    for (const expression of failing.map((end) => `.data.password | ${end}`)) {
      await assert.rejects(jq(expression, secret), { message: /": it failed; the details are withheld [a-zS ]+$/ });
    }
    await assert.rejects(jq(".data.password | error", { ...secret, kind: "ConfigMap" }), new RegExp(secretValue));
    await assert.rejects(jq(".data | nonsense", secret), /nonsense\/0 is not defined/);
    assert.deepEqual(await jq(".data[]", secret), ["data password"]);
  });
});
