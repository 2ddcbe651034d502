import assert from "node:assert/strict";
import { crdOf } from "../../api/crd.ts";
import { definitionOf } from "../../api/kinds/index.ts";
import { manifestWorks } from "../../api/resources.ts";
import { loadAgentService } from "../../proto/load.ts";

/** The hub deletes a finished work itself, and the agent watches feedback with either scrape type. */
const notForTheAgent = ["ttlSecondsAfterFinished", "feedbackScrapeType"];

const found = { type: "Applied", status: "False", reason: "Refused", message: "why" };

/** Nothing in it is a default, so a field that is lost shows. */
function sampleOf(schema, name = "") {
  if (schema.items) return [sampleOf(schema.items, name)];
  if (!schema.properties) return schema.enum?.at(-1) ?? { string: name, boolean: true, integer: 7 }[schema.type];
  const fields = Object.entries(schema.properties).filter(([field]) => !notForTheAgent.includes(field));
  return Object.fromEntries(fields.map(([field, inner]) => [field, sampleOf(inner, field)]));
}

describe("the .proto files", () => {
  it("carry every field of a manifest's resourceMeta, and of a finding", () => {
    const status = crdOf(definitionOf(manifestWorks)).spec.versions[0].schema.openAPIV3Schema.properties.status;
    const { resourceMeta } = sampleOf(status).resourceStatus.manifests[0];
    const work = { manifests: [{ resourceMeta, conditions: [found], feedback: [] }] };
    const { requestSerialize, requestDeserialize } = loadAgentService().Connect;
    assert.deepEqual(requestDeserialize(requestSerialize({ items: [{ work }] })).items[0].work, work);
  });

  it("carry every field of a ManifestWork's spec", () => {
    const { workload, ...options } = sampleOf(
      crdOf(definitionOf(manifestWorks)).spec.versions[0].schema.openAPIV3Schema.properties.spec,
    );
    assert.deepEqual(Object.keys(workload), ["manifests"]);
    const work = { ...options, manifests: [Buffer.from("{}")] };
    const { responseSerialize, responseDeserialize } = loadAgentService().Connect;
    assert.deepEqual(responseDeserialize(responseSerialize({ items: [{ work }] })).items[0].work, work);
  });
});
