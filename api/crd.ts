import { z } from "zod";
import { isJsonMap, type JsonMap } from "./json.ts";
import type { KindDefinition } from "./kind.ts";
import { type AnyObject, crdNameOf } from "./object.ts";

/** Rewrites what zod emits and a structural schema forbids. */
function makeStructural(node: JsonMap): void {
  if (node.maximum === Number.MAX_SAFE_INTEGER) delete node.maximum;
  if (node.minimum === Number.MIN_SAFE_INTEGER) delete node.minimum;
  if (isJsonMap(node.additionalProperties) && Object.keys(node.additionalProperties).length === 0) {
    delete node.additionalProperties;
    node["x-kubernetes-preserve-unknown-fields"] = true;
  }
  if (isJsonMap(node.properties) && Object.keys(node.properties).length === 0) delete node.properties;
  // The only union Kubernetes has is integer-or-string.
  if (Array.isArray(node.anyOf)) {
    Object.assign(node, ...node.anyOf.filter((branch: JsonMap) => branch.type === "string"));
    delete node.type;
    node.anyOf = [{ type: "integer" }, { type: "string" }];
    node["x-kubernetes-int-or-string"] = true;
  }
  const children = [node.items, node.additionalProperties, ...Object.values(node.properties ?? {})];
  children.filter(isJsonMap).forEach(makeStructural);
}

function schemaOf({ description, spec, status }: KindDefinition): JsonMap {
  const root = z.object({
    apiVersion: z.string().optional(),
    kind: z.string().optional(),
    ...(spec && { spec }),
    ...(status && { status: status.optional() }),
  });
  const schema = JSON.parse(JSON.stringify(z.toJSONSchema(root, { target: "openapi-3.0", io: "input" })));
  makeStructural(schema);
  return { description, ...schema, properties: { metadata: { type: "object" }, ...schema.properties } };
}

export function crdOf(definition: KindDefinition): AnyObject {
  const { group, version, plural, kind, namespaced } = definition.resource;
  const { shortNames, selectableFields, statusSubresource = true } = definition;
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: crdNameOf(definition.resource) },
    spec: {
      group,
      scope: namespaced ? "Namespaced" : "Cluster",
      names: {
        kind,
        plural,
        singular: kind.toLowerCase(),
        categories: ["nodeward"],
        ...(shortNames && { shortNames }),
      },
      versions: [
        {
          name: version,
          served: true,
          storage: true,
          ...(statusSubresource && { subresources: { status: {} } }),
          ...(selectableFields && { selectableFields: selectableFields.map((jsonPath) => ({ jsonPath })) }),
          additionalPrinterColumns: definition.columns,
          schema: { openAPIV3Schema: schemaOf(definition) },
        },
      ],
    },
  };
}
