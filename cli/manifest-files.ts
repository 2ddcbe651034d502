import { readdir, readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { parseAllDocuments, type Tags } from "yaml";
import { field, isJsonMap, type JsonMap } from "../api/json.ts";
import type { KindDefinition } from "../api/kind.ts";
import type { KubeObject } from "../api/object.ts";
import { printable } from "../api/printable.ts";
import { messageOf } from "../kube/log.ts";

/** Reads what `-f` names as kubectl does, for every command that takes it. */

export interface Manifest {
  file: string;
  object: JsonMap & { kind: string };
}

const encodingByMark: Record<string, string> = { fffe: "utf-16le", feff: "utf-16be" };
const metadataFields = [
  ..."name generateName namespace labels annotations finalizers ownerReferences managedFields selfLink uid".split(" "),
  ..."resourceVersion generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds".split(" "),
];

/** To kubectl, dates and times are strings. */
function withoutTimes(tags: Tags): Tags {
  return tags.filter((tag) => typeof tag === "string" || !(tag.tag.endsWith("timestamp") || tag.format === "TIME"));
}

/** JSON objects may follow one another with nothing between them, as jq prints them. */
function separated(text: string): string {
  if (!/^\s*\{\s*"/.test(text)) return text;
  return text.replace(/"(?:[^"\\]|\\.)*"|\}\s*\{/g, (found) => (found.startsWith('"') ? found : "}\n---\n{"));
}

function documentsIn(bytes: Buffer): unknown[] {
  const text = new TextDecoder(encodingByMark[bytes.toString("hex", 0, 2)], { fatal: true }).decode(bytes);
  return parseAllDocuments(separated(text), { version: "1.1", customTags: withoutTimes }).flatMap((document) => {
    const [error] = document.errors;
    if (error) throw new Error(error.message.split("\n", 1)[0]);
    // The API server drops a field that is null.
    return [document.toJS({ reviver: (_, value) => value ?? undefined }) as unknown].filter((each) => each ?? false);
  });
}

function objectsIn(document: unknown, impliedKind?: string): Manifest["object"][] {
  const kind = field(document, "kind") ?? impliedKind;
  if (!isJsonMap(document) || typeof kind !== "string" || kind === "") throw new Error("a document has no kind");
  if (!kind.endsWith("List") || !Array.isArray(document.items)) return [{ ...document, kind }];
  return document.items.flatMap((item) => objectsIn(item, kind.slice(0, -"List".length)));
}

async function filesOf(name: string): Promise<string[]> {
  if (name === "-" || !(await stat(name)).isDirectory()) return [name];
  const entries = await readdir(name, { withFileTypes: true });
  const files = entries.filter((entry) => !entry.isDirectory() && /\.(json|ya?ml)$/.test(entry.name));
  return files.map((entry) => join(name, entry.name)).sort();
}

export async function readManifests(names: readonly string[]): Promise<Manifest[]> {
  const url = names.find((name) => /^https?:\/\//.test(name));
  if (url) throw new Error("--filename takes no URL: download the file, or pipe it to -f -");
  const manifests: Manifest[][] = [];
  for (const path of new Set((await Promise.all(names.map(filesOf))).flat())) {
    const file = path === "-" ? "standard input" : path;
    const bytes = await (path === "-" ? buffer(process.stdin) : readFile(path));
    try {
      manifests.push(documentsIn(bytes).flatMap((each) => objectsIn(each).map((object) => ({ file, object }))));
    } catch (error) {
      throw new Error(printable(`${file}: ${messageOf(error)}`));
    }
  }
  return manifests.flat();
}

/** The path of the first field that the schema dropped. */
function unknownField(given: unknown, known: unknown, path: string): string | undefined {
  if (typeof given !== "object" || given === null) return undefined;
  for (const [key, value] of Object.entries(given)) {
    const inner = `${path}.${key}`;
    const found = Object.hasOwn(known as object, key) ? unknownField(value, (known as JsonMap)[key], inner) : inner;
    if (found) return found;
  }
  return undefined;
}

function problemOf({ resource, spec: schema }: KindDefinition, object: JsonMap): string | undefined {
  const expected = `${resource.group}/${resource.version}`;
  const { apiVersion = expected, kind, metadata, spec, status: _, ...others } = object;
  if (apiVersion !== expected || kind !== resource.kind) return `it must be kind ${resource.kind} of ${expected}`;
  const { data, error } = schema?.safeParse(spec) ?? {};
  const [issue] = error?.issues ?? [];
  if (issue) return `${["spec", ...issue.path].join(".")}: ${issue.message}`;
  const [unknown] = [...Object.keys(others), strayMetadata(metadata), unknownField(spec, data, "spec")].filter(Boolean);
  return unknown && `unknown field ${JSON.stringify(unknown)}`;
}

function strayMetadata(metadata: unknown): string | undefined {
  const stray = Object.keys(metadata ?? {}).find((key) => !metadataFields.includes(key));
  return stray && `metadata.${stray}`;
}

/**
 * The objects of one of our kinds. A wrong or unknown field is refused: a misspelt selector would otherwise be an empty
 * one, which selects everything. `check` adds what the schema leaves to the API server's rules.
 */
export function objectsOfKind<T extends KubeObject>(
  manifests: readonly Manifest[],
  definition: KindDefinition,
  check: (object: T) => string | undefined,
): T[] {
  const { kind } = definition.resource;
  return manifests
    .filter(({ object }) => object.kind.toLowerCase() === kind.toLowerCase())
    .map(({ file, object }) => {
      const name = field(object.metadata, "name");
      const typed = object as unknown as T;
      const problem = problemOf(definition, object) ?? (typeof name === "string" ? check(typed) : "it has no name");
      if (problem)
        throw new Error(printable(`${file}: ${kind}${typeof name === "string" ? ` ${name}` : ""}: ${problem}`));
      return typed;
    });
}
