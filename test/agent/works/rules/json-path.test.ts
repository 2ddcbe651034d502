import assert from "node:assert/strict";
import fc from "fast-check";
import { ExpressionError } from "../../../../agent/works/rules/evaluation.ts";
import { type Path, pathOf, selectJsonPath } from "../../../../agent/works/rules/json-path.ts";
import { parseJson } from "../../../../api/json.ts";
import { sharedControlPlane } from "../../../support/control-plane.ts";
import { deployment } from "./fixtures.ts";

const values = (expression: string, root: unknown = deployment) =>
  selectJsonPath(expression, root).map(({ value }) => value);
const paths = (expression: string, root: unknown) => selectJsonPath(expression, root).map(pathOf);
const containers = ".spec.template.spec.containers";

describe("JSONPath", () => {
  it("selects what kubectl selects", async () => {
    const expressions = [
      ".spec.replicas",
      "$.spec.replicas",
      "@.kind",
      ".missing.deeper",
      ".spec.selector",
      ".spec.selector.*",
      ".metadata.labels.app\\.kubernetes\\.io/name",
      ".metadata.labels['app\\.kubernetes\\.io/name']",
      "['spec']['replicas']",
      "['metadata.name', 'spec.replicas']",
      ".metadata.labels.constructor",
      "..image",
      "..ports[0].containerPort",
      ".spec..containerPort",
      ...["[0]", "[-1]", "[*]", "[1,0]", "[1:]"].map((subscript) => `${containers}${subscript}.name`),
      ...["[1:3]", "[:2]", "[-2:]", "[:-1]", "[::2]", "[1:4:2]", "[2:2]", "[0,2:]"].map(
        (s) => `${containers}[0].args${s}`,
      ),
      `${containers}[*]['name','image']`,
      ...[
        '@.name=="log"',
        "@.name != 'log'",
        "@.env",
        "@.stdin==true",
        '@.name<"b"',
        "@.name==@.image",
        '@.env[0].name=="LEVEL"',
      ].map((filter) => `${containers}[?(${filter})].image`),
      ...["==80", "!=80", "<443", "<=443", ">80", " >= 80"].map(
        (test) => `${containers}[*].ports[?(@.containerPort${test})]`,
      ),
    ];
    const plane = await sharedControlPlane();
    const file = await plane.writeFile(JSON.stringify(deployment));
    const template = expressions.map((expression) => `{${expression}}{"next"}`).join("");
    const output = await plane.kubectl(
      "patch",
      "--local",
      "-f",
      file,
      "-p",
      "{}",
      "-o",
      `jsonpath-as-json=${template}`,
    );
    const answers = output.split(/\[\s*"next"\s*\]/).map((json) => JSON.parse(json.trim() || "[]"));
    for (const [at, expression] of expressions.entries()) assert.deepEqual(values(expression), answers[at], expression);
  });

  it("selects nothing where kubectl would stop at a short list or another type", () => {
    for (const expression of [
      `${containers}[7]`,
      `${containers}[-7]`,
      ".spec[0]",
      ".spec[?(@.a)]",
      `${containers}.length`,
    ]) {
      assert.deepEqual(values(expression), [], expression);
    }
    assert.deepEqual(values("[?(@ > 1)]", [1, "2", 2.5, null, 3]), [2.5, 3]);
    assert.deepEqual(values(".spec.constructor"), []);
  });

  it("takes a quoted key with dots as it is written", () => {
    assert.deepEqual(values(".metadata.labels['app.kubernetes.io/name']"), ["web"]);
  });

  it("compares 64-bit integers exactly", () => {
    const list = parseJson("[9007199254740992, 9007199254740993]");
    assert.deepEqual(paths("[?(@ == 9007199254740993)]", list), [[1]]);
  });

  it("says where an expression goes wrong", () => {
    for (const [expression, message] of [
      ["", /empty/],
      ["{.spec}", /without the braces/],
      ["spec.replicas", /expected \. or \[ at character 1/],
      [".a[0", /expected \] at character 5/],
      [".a[b]", /expected an index/],
      [".a[::0]", /step/],
      [".a[?(@.b = 1)]", /expected a comparison/],
      [".a[?(@.b == Ready)]", /a quoted string/],
      [`${containers}[?(@.args[*] == "a")]`, /only single values/],
      [`${"[?(@".repeat(500)}${")]".repeat(500)}`, /nested past the limit/],
    ] as const) {
      assert.throws(() => values(expression), { name: "ExpressionError", message });
    }
  });

  it("stops an expression whose matches multiply, and walks any depth", () => {
    const nested = (depth: number) => JSON.parse(`${"[".repeat(depth)}1${"]".repeat(depth)}`);
    assert.throws(() => values("[0,0,0,0]".repeat(40), nested(40)), /more than 200000 selectors/);
    assert.throws(() => values("..*".repeat(20), nested(90)), /more than 200000 selectors/);
    assert.equal(paths("..[?(@ == 1)]", nested(9000))[0].length, 9000);
  });

  describe("over any JSON", () => {
    const options = { numRuns: 150 };
    const json = fc.jsonValue({ maxDepth: 3 });
    const everyPath = (value: unknown): Path[] =>
      Object.entries(typeof value === "object" ? (value ?? {}) : {}).flatMap(([name, item]) => {
        const key = Array.isArray(value) ? Number(name) : name;
        return [[key], ...everyPath(item).map((rest) => [key, ...rest])];
      });
    const escaped = (key: string) => key.replace(/\W/g, "\\$&");
    const sorted = (list: Path[]) => list.map((path) => JSON.stringify(path)).sort();

    it("finds each location by its path, with dots or with brackets", () => {
      const property = fc.property(json, fc.boolean(), (root, dotted) => {
        const step = (key: string | number) => {
          if (typeof key === "number") return `[${key}]`;
          return dotted && key !== "" ? `.${escaped(key)}` : `['${escaped(key)}']`;
        };
        for (const path of everyPath(root)) assert.deepEqual(paths(path.map(step).join(""), root), [path]);
      });
      fc.assert(property, options);
    });

    it("reaches every location once by descent", () => {
      const property = fc.property(json, (root) =>
        assert.deepEqual(sorted(paths("..*", root)), sorted(everyPath(root))),
      );
      fc.assert(property, options);
    });

    it("gives for any text either an expression error, or locations that hold the values", () => {
      const pieces = [
        ".",
        "..",
        ".*",
        ".a",
        "[",
        "]",
        "[0]",
        "[-1]",
        "[1:]",
        "[0,1]",
        "[?(@",
        ")]",
        "<",
        "1",
        "'",
        "\\",
      ];
      const text = fc.array(fc.constantFrom(...pieces), { maxLength: 5, size: "max" }).map((parts) => parts.join(""));
      const root = [{ a: [0, { a: null }] }, [1, [2, 0]]];
      let matched = 0;
      const property = fc.property(text, (expression) => {
        try {
          for (const match of selectJsonPath(expression, root)) {
            assert.equal(
              pathOf(match).reduce((value, key) => value[key], root),
              match.value,
            );
            matched++;
          }
        } catch (error) {
          if (!(error instanceof ExpressionError)) throw error;
        }
      });
      fc.assert(property, { ...options, numRuns: 2000 });
      assert.ok(matched > 100);
    });
  });
});
