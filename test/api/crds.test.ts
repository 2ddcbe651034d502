import assert from "node:assert/strict";
import { crdOf } from "../../api/crd.ts";
import { kinds } from "../../api/kinds/index.ts";
import { customResourceDefinitions } from "../../kube/built-in.ts";
import { sharedControlPlane } from "../support/control-plane.ts";
import { eventually } from "../support/wait.ts";

/** Kubernetes describes these itself. */
const standardFields = [".apiVersion", ".kind", ".metadata"];

function undescribed(schema, path = "") {
  const own = Object.entries(schema.properties ?? {}).flatMap(([name, field]) => [
    ...(field.description || standardFields.includes(`${path}.${name}`) ? [] : [`${path}.${name}`]),
    ...undescribed(field, `${path}.${name}`),
  ]);
  return [
    ...own,
    ...[schema.items, schema.additionalProperties].flatMap((inner) => (inner ? undescribed(inner, path) : [])),
  ];
}

describe("CRDs", () => {
  for (const crd of kinds.map(crdOf)) {
    it(`${crd.spec.names.kind} is stored as written, and describes every field`, async () => {
      const { client } = await sharedControlPlane();
      const { spec, status } = await client.get(customResourceDefinitions, crd.metadata);
      const schema = spec.versions[0].schema.openAPIV3Schema;
      assert.deepEqual(schema, crd.spec.versions[0].schema.openAPIV3Schema);
      assert.equal(status.conditions.find(({ type }) => type === "Established").status, "True");
      assert.deepEqual(undescribed(schema), []);
      assert.ok(schema.description);
    });
  }

  it("are explained by kubectl", async () => {
    const { kubectl } = await sharedControlPlane();
    await eventually(async () =>
      assert.match(await kubectl("explain", "nodeagent.status.evictions.held"), /the brake holds/),
    );
  });
});
