import assert from "node:assert/strict";
import { aggregateRules, evaluateRules } from "../../../../agent/works/rules/condition-rules.ts";
import { finding } from "../../../support/findings.ts";
import { deployment, newEvaluator, objectOf, secret, secretValue, sharedEvaluator } from "./fixtures.ts";

const unset = { celExpressions: [], message: "", messageExpression: "" };
const cel = (celExpressions: string[], rest = {}) => ({
  ...unset,
  type: "CEL",
  condition: "Big",
  celExpressions,
  ...rest,
});
const summary = ({ type, status, reason }) => `${type} ${status} ${reason}`;

describe("condition rules", () => {
  const judge = async (rule, object = deployment) => (await evaluateRules(sharedEvaluator(), [rule], object))[0];

  it("needs all expressions to hold, and stops at the first that does not", async () => {
    assert.deepEqual(
      await judge(cel(["true", "object.spec.replicas > 2"])),
      finding("Big", true, "ConditionRuleEvaluated", "Manifest is Big"),
    );
    assert.deepEqual(
      await judge(cel(["true", "false", "nonsense("])),
      finding("Big", false, "ConditionRuleEvaluated", "Manifest is not Big"),
    );
    assert.equal((await judge(cel([]))).status, "True");
  });

  it("is False with the expression and its error when it cannot be evaluated", async () => {
    const found = await judge(cel(["true", "object.status.ready"]));
    assert.equal(summary(found), "Big False ConditionRuleExpressionError");
    assert.equal(found.message, 'expression "object.status.ready": No such key: status');
  });

  it("takes the message from the expression, or else from the rule", async () => {
    const withMessage = (messageExpression: string) => judge(cel(["true"], { message: "plain", messageExpression }));
    assert.equal((await withMessage("object.metadata.name + ' ' + string(result)")).message, "web true");
    assert.equal((await withMessage("''")).message, "plain");
    const broken = await withMessage("1");
    assert.equal(summary(broken), "Big True ConditionRuleEvaluated");
    assert.equal(broken.message, 'plain (messageExpression "1": its result is not a string)');
  });

  it("knows when Jobs and Pods are Complete, without a child process", async () => {
    const { evaluator } = newEvaluator();
    const statuses = async (object, condition = "Complete") =>
      (await evaluateRules(evaluator, [{ ...unset, type: "WellKnownConditions", condition }], object))
        .map(({ status }) => status)
        .join();
    const job = (type: string, status: string) =>
      objectOf("batch/v1", "Job", { status: { conditions: [{ type, status }] } });
    const pod = (phase: string) => objectOf("v1", "Pod", { status: { phase } });
    for (const done of [job("Complete", "True"), job("Failed", "True"), pod("Succeeded"), pod("Failed")]) {
      assert.equal(await statuses(done), "True");
    }
    for (const running of [
      job("Complete", "False"),
      job("Suspended", "True"),
      pod("Running"),
      objectOf("batch/v1", "Job"),
    ]) {
      assert.equal(await statuses(running), "False");
    }
    assert.equal(await statuses(pod("Failed"), ""), "True");
    assert.equal(await statuses(pod("Failed"), "Ready"), "");
    assert.equal(await statuses({ ...job("Complete", "True"), apiVersion: "other.dev/v1" }), "");
    assert.equal(evaluator.pid, undefined);
  });

  it("never sets a reserved or invalid type, and says why", async () => {
    const reserved = ["Applied", "Available", "StatusFeedbackSynced", "Deleting", "nodeward.dev/Healthy"];
    for (const condition of [...reserved, "", "not valid", "a/b/c", "A/b", "x-", "x\n", "x".repeat(317)]) {
      const rules = [cel(["true"], { condition }), cel(["true"], { condition: "a.dev/Fine" })];
      const found = await evaluateRules(sharedEvaluator(), rules, deployment);
      assert.deepEqual(found.map(summary), [
        "a.dev/Fine True ConditionRuleEvaluated",
        "nodeward.dev/ConditionRulesValid False ConditionRuleInvalid",
      ]);
      assert.match(found[1].message, reserved.includes(condition) ? /is reserved/ : /not a valid condition type/);
    }
  });

  it("is Unknown for a type of rule that it does not know", async () => {
    assert.equal(summary(await judge(cel([], { type: "Rego" }))), "Big Unknown ConditionRuleInvalid");
  });

  it("quotes nothing of a Secret in an error", async () => {
    const value = "object.data.password";
    const failing = [
      `object.data[${value}]`,
      `bool(${value})`,
      `ip(${value})`,
      `duration(${value})`,
      `'a'.matches(${value} + '(')`,
      `timestamp(0).getHours(${value})`,
      `bytes(${value}).json()`,
    ];
    for (const expression of failing.map((one) => `dyn(${one}) == 1`)) {
      for (const rule of [cel([expression]), cel([], { messageExpression: `string(${expression})` })]) {
        const { message } = await judge(rule, secret);
        assert.match(message, /withheld/);
        assert.ok(!message.includes(secretValue.slice(0, 4)), message);
      }
    }
    assert.equal((await judge(cel([], { messageExpression: value }), secret)).message, secretValue);
  });
});

describe("a work's conditions from rules", () => {
  const manifests = (type: string, statuses) =>
    statuses.map((status, at) => [finding(type, status, "ConditionRuleEvaluated", `manifest ${at}`)]);
  const statusOf = (type: string, ...statuses: string[]) => aggregateRules(manifests(type, statuses))[0].status;

  it("lets False beat Unknown, and Unknown beat True", () => {
    assert.equal(statusOf("Complete", "True", "Unknown", "False"), "False");
    assert.equal(statusOf("Complete", "True", "Unknown"), "Unknown");
    assert.equal(statusOf("Complete", "True", "True"), "True");
  });

  it("is Progressing while any manifest is", () => {
    assert.equal(statusOf("Progressing", "False", "Unknown", "True"), "True");
    assert.equal(statusOf("Progressing", "False", "Unknown"), "Unknown");
    assert.equal(statusOf("Progressing", "False", "False"), "False");
  });

  it("counts only the manifests that have the type, and only conditions from rules", () => {
    const applied = finding("Applied", true, "AppliedManifestComplete", "");
    assert.deepEqual(aggregateRules([[applied], ...manifests("A", ["True"]), ...manifests("B", ["True", "False"])]), [
      finding("A", true, "ConditionRulesAggregated", "manifest 0"),
      finding("B", false, "ConditionRulesAggregated", "False for 1 of 2 manifests: manifest 1"),
    ]);
  });
});
