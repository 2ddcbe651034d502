import assert from "node:assert/strict";
import { readFeedback } from "../../../../agent/works/rules/feedback.ts";
import { parseJson } from "../../../../api/json.ts";
import { objectOf, secret, secretValue } from "./fixtures.ts";

describe("status feedback", () => {
  const wellKnown = { type: "WellKnownStatus", jsonPaths: [] };
  const rule = (paths: Record<string, string>, version = "") => ({
    type: "JSONPaths",
    jsonPaths: Object.entries(paths).map(([name, path]) => ({ name, path, version })),
  });
  const read = (rules, object, rawFeedbackJson = false) => readFeedback(rules, object, { rawFeedbackJson });
  const widget = objectOf("a.dev/v1", "Widget", {
    status: parseJson(`{"zero": 0, "empty": "", "no": false, "none": null, "half": 0.5, "list": [1, 2],
      "big": 9223372036854775807, "huge": 9223372036854775808, "map": {"n": -9007199254740993}}`),
  });

  it("says so when there are no rules", () => {
    const condition = { type: "StatusFeedbackSynced", status: "True", reason: "NoStatusFeedbackSynced", message: "" };
    assert.deepEqual(read([], widget), { feedback: [], condition });
  });

  it("knows the status of Deployments, DaemonSets, Jobs and Pods", () => {
    const known = (apiVersion: string, kind: string, status: object) =>
      read([wellKnown], objectOf(apiVersion, kind, { status }))
        .feedback.map((one) => `${one.name}=${one.integer ?? one.string}`)
        .join(" ");
    const conditions = [
      { type: "Complete", status: "True" },
      { type: "Ready", status: "False" },
    ];
    assert.equal(
      known("apps/v1", "Deployment", { readyReplicas: 1, replicas: 3, availableReplicas: 2 }),
      "ReadyReplicas=1 Replicas=3 AvailableReplicas=2",
    );
    assert.equal(
      known("apps/v1", "DaemonSet", { numberReady: 1, desiredNumberScheduled: 3, numberAvailable: 2 }),
      "NumberReady=1 DesiredNumberScheduled=3 NumberAvailable=2",
    );
    assert.equal(known("batch/v1", "Job", { conditions, succeeded: 1 }), "JobComplete=True JobSucceeded=1");
    assert.equal(known("v1", "Pod", { conditions, phase: "Running" }), "PodReady=False PodPhase=Running");
  });

  it("reports scalars exactly, the first of several matches, and nothing for missing or null", () => {
    const names = ["zero", "empty", "no", "big", "none", "missing", "list[*]"];
    const { feedback, condition } = read(
      [rule(Object.fromEntries(names.map((name) => [name, `.status.${name}`])), "v1")],
      widget,
    );
    assert.deepEqual(feedback, [
      { name: "zero", integer: "0" },
      { name: "empty", string: "" },
      { name: "no", boolean: false },
      { name: "big", integer: "9223372036854775807" },
      { name: "list[*]", integer: "1" },
    ]);
    assert.deepEqual([condition.status, condition.reason], ["True", "StatusFeedbackSynced"]);
  });

  it("reports the good values and names each bad one", () => {
    const paths = rule({ bad: ".status[", map: ".status.map", half: ".status.half", good: ".status.zero" });
    const { feedback, condition } = read([wellKnown, rule({ old: ".status.zero" }, "v2"), paths], widget);
    assert.deepEqual(feedback, [{ name: "good", integer: "0" }]);
    assert.deepEqual([condition.status, condition.reason], ["False", "StatusFeedbackSyncFailed"]);
    assert.match(
      condition.message,
      /Widget\.a\.dev.*; old .*version v2, not v1; bad .*expected.*; map .*--raw-feedback-json; half /,
    );
  });

  it("reports anything else as JSON when that is turned on", () => {
    const paths = rule({ map: ".status.map", half: ".status.half", all: ".status.list[*]", huge: ".status.huge" });
    assert.deepEqual(
      read([paths], widget, true).feedback.map(({ jsonRaw }) => jsonRaw),
      ['{"n":-9007199254740993}', "0.5", "[1,2]", "9223372036854775808"],
    );
  });

  it("sorts the keys of JSON at every depth", () => {
    const map = { b: [{ z: 1, a: null }], a: 1, 9: 0, 10: 0 };
    const [{ jsonRaw }] = read([rule({ map: ".map" })], { ...widget, map }, true).feedback;
    assert.equal(jsonRaw, '{"10":0,"9":0,"a":1,"b":[{"a":null,"z":1}]}');
  });

  it("keeps JSON within what the schema takes", () => {
    for (const path of [".list", ".list[*]"]) {
      const sized = (length: number) =>
        read([rule({ raw: path })], { ...widget, list: [1, "x".repeat(length - 6)] }, true);
      assert.equal(sized(1024).feedback[0].jsonRaw.length, 1024);
      assert.match(sized(1025).condition.message, /limit of 1024 characters/);
    }
  });

  it("fails a value that is nested too deeply to write, without throwing", () => {
    const deep = JSON.parse("[".repeat(9000) + "]".repeat(9000));
    assert.equal(read([rule({ deep: ".deep" })], { ...widget, deep }, true).condition.status, "False");
  });

  it("reports a name once", () => {
    const first = rule({ n: ".status.zero" });
    assert.equal(read([first, first], widget).condition.status, "True");
    const { feedback, condition } = read([first, rule({ n: ".status.big" })], widget);
    assert.deepEqual(feedback, [{ name: "n", integer: "0" }]);
    assert.match(condition.message, /same name/);
  });

  it("bounds an object's feedback, and keeps what fits", () => {
    const object = { ...widget, text: "x".repeat(10_000) };
    const { feedback, condition } = read([rule({ a: ".text", b: ".text", c: ".kind" })], object);
    assert.deepEqual(
      feedback.map(({ name }) => name),
      ["a", "c"],
    );
    assert.match(condition.message, /^b .*limit of 16 KiB$/);
  });

  it("gives a Secret's value only where it is asked for", () => {
    const paths = rule({ all: ".data", odd: '.list[?(@.* == "x")]', asked: ".data.password" });
    const { feedback, condition } = read([paths], { ...secret, list: [[secretValue, secretValue]] });
    assert.deepEqual(feedback, [{ name: "asked", string: secretValue }]);
    assert.match(condition.message, /^all .*; odd /);
    assert.ok(!condition.message.includes(secretValue));
  });
});
