/**
 * `nodeward why`: follows one object's trouble through the objects behind it, read from the API server.
 *
 * Begin with `explain`. `chain.ts` walks from object to object, and a file for each family of kinds says where one
 * leads. What is amiss with an object, and which of all that is the cause, is for diagnosis/ to say.
 */

import { workNamespaceFor } from "../../api/names.ts";
import type { KubeObject, Resource } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { backupPolicies, manifestWorks, nodeMaintenances, volumeBackups, volumeMoves } from "../../api/resources.ts";
import { someOf } from "../../api/wording.ts";
import { type Cause, causesOf, hasError, type Link } from "../../diagnosis/causes.ts";
import type { Grade } from "../../diagnosis/rule.ts";
import { ignoring } from "../../kube/api-error.ts";
import { claims } from "../../kube/volume-kinds.ts";
import { pods } from "../../kube/workload-kinds.ts";
import { withClient } from "../client.ts";
import type { Connection } from "../connection.ts";
import { type HubHealth, hubHealth } from "../hub-health.ts";
import { type Colour, documentOf, type Screen, screenOf, troubleExitCode } from "../output.ts";
import { age } from "../status/columns.ts";
import { follow, nameOf } from "./chain.ts";
import { Reader } from "./reader.ts";
import type { Target, WhyKind } from "./target.ts";

export interface WhyOptions {
  output?: "json" | "yaml";
  check?: boolean;
}

interface Explanation {
  chain: Link;
  causes: Cause[];
  hub: HubHealth;
  /** What the caller may not read. */
  unread: string[];
}

const namespaced: Partial<Record<WhyKind, Resource<KubeObject>>> = {
  pod: pods,
  claim: claims,
  backuppolicy: backupPolicies,
  backup: volumeBackups,
  move: volumeMoves,
  work: manifestWorks,
  maintenance: nodeMaintenances,
};

const colours: Record<Grade, Colour | undefined> = {
  error: "red",
  warning: "yellow",
  wait: "yellow",
  intended: undefined,
};

/** Without a namespace, the name is looked for in all. A work's node stands for its namespace. */
async function located(reader: Reader, target: Target): Promise<Target> {
  const { kind, name, namespace } = target;
  const resource = namespaced[kind];
  if (!resource) return target;
  if (namespace) return kind === "work" ? { ...target, namespace: workNamespaceFor(namespace) } : target;
  const found = await ignoring([403], reader.list(resource, { fieldSelector: `metadata.name=${name}` }));
  if (!found) throw new Error(`you may not look for ${resource.plural} in all namespaces: give --namespace`);
  const namespaces = found.map(({ metadata }) => metadata.namespace ?? "");
  if (namespaces.length === 0) throw new Error(`no namespace has a ${kind} named ${name}`);
  if (namespaces.length > 1) throw new Error(`there is a ${kind} ${name} in ${someOf(namespaces)}: give --namespace`);
  return { ...target, namespace: namespaces[0] };
}

export async function explain(connection: Connection, target: Target): Promise<Explanation> {
  return withClient(connection.cluster(), async (client) => {
    const reader = new Reader(client);
    const ref = await located(reader, target);
    const hub = await hubHealth(connection, client);
    const chain = await follow(reader, ref, hub);
    if (!chain) throw new Error(`${nameOf(ref)} does not exist`);
    return { chain, causes: causesOf([chain]), hub, unread: [...reader.unread] };
  });
}

type Line = [text: string, colour?: Colour];

function linesOf({ object, state, troubles, details, because }: Link, depth: number, nowMs: number): Line[] {
  const indent = "  ".repeat(depth);
  return [
    [`${indent}${depth > 0 ? "-> " : ""}${object}${state && ` (${state})`}`, "bold"],
    ...troubles.map(({ grade, reason, message, since }): Line => {
      return [
        `${indent}${depth > 0 ? "   " : "  "}${reason}${since ? `, for ${age(since, nowMs)}` : ""}: ${message}`,
        colours[grade],
      ];
    }),
    ...details.map((detail): Line => [`${indent}${depth > 0 ? "   " : "  "}${detail}`]),
    ...because.flatMap((link) => linesOf(link, depth + 1, nowMs)),
  ];
}

function verdictOf({ causes, hub, unread }: Explanation): Line[] {
  const lines = causes.flatMap(({ object, grade, reason, message, fix }): Line[] => [
    [`Cause: ${object}: ${reason}: ${message}`, colours[grade]],
    ...(fix ? [[`  Fix: ${fix}`] satisfies Line] : []),
  ]);
  const isSure = hub.state !== "down" && unread.length === 0;
  if (lines.length === 0)
    lines.push(isSure ? ["Nothing is wrong with it.", "green"] : ["Nothing is known to be wrong with it."]);
  if (hub.state === "down")
    lines.push([`The hub seems to be down, so statuses are what it last wrote: ${hub.message}`, "red"]);
  if (hub.state === "unknown")
    lines.push([`Whether the hub runs, and so keeps statuses current, is not known: ${hub.message}`]);
  return [...lines, ...unread.map((message): Line => [`Not read: ${message}`, "yellow"])];
}

function describe(explanation: Explanation, screen: Screen, nowMs: number): string {
  const lines: Line[] = [...linesOf(explanation.chain, 0, nowMs), [""], ...verdictOf(explanation)];
  return lines.map(([text, colour]) => screen.paint(colour, printable(text))).join("\n");
}

/** Gives the exit code. */
export async function printWhy(connection: Connection, target: Target, { output, check }: WhyOptions): Promise<number> {
  const explanation = await explain(connection, target);
  console.log(
    output ? documentOf(explanation, output) : describe(explanation, screenOf(process.stdout, process.env), Date.now()),
  );
  if (!check) return 0;
  if (hasError(explanation.chain) || explanation.hub.state === "down") return troubleExitCode;
  return explanation.unread.length > 0 ? 1 : 0;
}
