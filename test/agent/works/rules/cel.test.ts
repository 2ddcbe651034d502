import assert from "node:assert/strict";
import { parseJson } from "../../../../api/json.ts";
import { resourceOf } from "../../../../api/object.ts";
import { sharedControlPlane, uniqueName } from "../../../support/control-plane.ts";
import { eventually } from "../../../support/wait.ts";
import { failures, truths } from "./cel-cases.ts";
import { deployment, objectOf, sharedEvaluator } from "./fixtures.ts";

describe("CEL in condition rules", () => {
  const holds = (expression: string, object = deployment) => sharedEvaluator().condition(expression, object);

  for (const [library, expressions] of Object.entries(truths)) {
    it(`has ${library}`, async () => {
      const outcomes = await Promise.all(expressions.map(async (one) => [one, await holds(one).catch(String)]));
      assert.deepEqual(
        outcomes.filter(([, outcome]) => outcome !== true),
        [],
      );
    });
  }

  it("fails where Kubernetes' CEL fails", async () => {
    for (const expression of failures) await assert.rejects(holds(expression), { name: "ExpressionError" }, expression);
  });

  it("is held to cases that the API server's own CEL agrees with", async () => {
    const { client } = await sharedControlPlane();
    const name = uniqueName("cel");
    const apiVersion = "admissionregistration.k8s.io/v1";
    const rule = { apiGroups: ["apps"], apiVersions: ["v1"], resources: ["deployments"], operations: ["CREATE"] };
    const validations = [
      ...Object.values(truths)
        .flat()
        .map((expression) => ({ expression })),
      ...failures.map((expression, at) => ({
        expression: `object.metadata.labels.case != '${at}' || (${expression})`,
      })),
    ];
    const matchConstraints = { resourceRules: [rule], objectSelector: { matchLabels: { test: name } } };
    const objects = [
      { apiVersion, kind: "ValidatingAdmissionPolicy", metadata: { name }, spec: { matchConstraints, validations } },
      {
        apiVersion,
        kind: "ValidatingAdmissionPolicyBinding",
        metadata: { name },
        spec: { policyName: name, validationActions: ["Deny"] },
      },
    ];
    const submit = (testCase: number | string) => {
      const labels = { ...deployment.metadata.labels, test: name, case: String(testCase) };
      const labelled = { ...deployment, metadata: { ...deployment.metadata, labels } };
      return client.create(resourceOf(deployment), labelled, { dryRun: true });
    };
    for (const object of objects) await client.create(resourceOf(object), object);
    try {
      await eventually(() => assert.rejects(submit(0)));
      await submit("none");
      for (const [at, expression] of failures.entries())
        await assert.rejects(submit(at), /resulted in error/, expression);
    } finally {
      for (const object of objects) await client.delete(resourceOf(object), object.metadata);
    }
  });

  it("keeps 64-bit integers exact", async () => {
    const object = objectOf("v1", "Widget", { spec: parseJson('{"n": 9007199254740993, "x": 1.5}') });
    assert.ok(await holds("object.spec.n - 9007199254740992 == 1 && object.spec.x * 2.0 == 3.0", object));
  });

  it("has hasConditions, and the few functions that Kubernetes 1.32 lacks", async () => {
    assert.ok(await holds("hasConditions(object.status)", objectOf("v1", "Pod", { status: { conditions: [{}] } })));
    assert.ok(await holds("!hasConditions({'conditions': []}) && !hasConditions(object.spec) && !hasConditions(1)"));
    assert.ok(await holds("'abc'.reverse() == 'cba' && [1, 2].last().value() == 2 && quantity('2').sign() == 1"));
  });

  it("says what is wrong with an expression", async () => {
    await assert.rejects(holds("object.spec.replicas >"), /Unexpected token/);
    await assert.rejects(holds("result"), /Unknown variable: result/);
    await assert.rejects(holds("object.spec.replicas"), /not a boolean/);
    await assert.rejects(holds("object.status.ready"), /No such key: status/);
    await assert.rejects(holds("object.spec.replicas.matches('a')"), /'int\.matches\(string\)'/);
  });
});
