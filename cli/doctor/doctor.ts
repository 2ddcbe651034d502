/**
 * `nodeward doctor`: checks the installation itself, with or without a running hub, and says how to mend it.
 *
 * Begin with `checks`. Each is a function from the installation, as `check.ts` reads it, to verdicts.
 */

import { printable } from "../../api/printable.ts";
import { hasCode } from "../../kube/api-error.ts";
import { messageOf } from "../../kube/log.ts";
import { withClient } from "../client.ts";
import type { Connection } from "../connection.ts";
import { type Colour, documentOf, type Screen, screenOf, troubleExitCode } from "../output.ts";
import { checkCrds, checkKubernetes, checkPolicies, checkRights } from "./api-checks.ts";
import { type Check, type CheckContext, checkContext, type Verdict } from "./check.ts";
import {
  checkAgentPods,
  checkAgents,
  checkEvictions,
  checkFinalizers,
  checkVersions,
  checkWorks,
} from "./fleet-checks.ts";
import { checkCertificate, checkEndpoint, checkHubAnswers, checkHubPods, checkLease } from "./hub-checks.ts";
import { checkKeys } from "./key-checks.ts";
import { checkCsiDriver, checkStorageClasses, checkVolumeSnapshots } from "./storage-checks.ts";

export type Outcome = Verdict & { check: string };

/** What the others rest on comes first. */
export const checks = {
  Kubernetes: checkKubernetes,
  CRDs: checkCrds,
  Policies: checkPolicies,
  Rights: checkRights,
  "Hub pods": checkHubPods,
  Lease: checkLease,
  Certificate: checkCertificate,
  Endpoint: checkEndpoint,
  Hub: checkHubAnswers,
  "Agent pods": checkAgentPods,
  Agents: checkAgents,
  Works: checkWorks,
  Versions: checkVersions,
  CSIDriver: checkCsiDriver,
  StorageClasses: checkStorageClasses,
  Encryption: checkKeys,
  VolumeSnapshots: checkVolumeSnapshots,
  Finalizers: checkFinalizers,
  Evictions: checkEvictions,
} satisfies Record<string, Check>;

const colours: Record<Verdict["result"], Colour | undefined> = {
  ok: "green",
  warning: "yellow",
  failed: "red",
  unknown: "yellow",
  skipped: undefined,
};

/** One check that cannot be made does not keep the others from it. */
async function examine(context: CheckContext): Promise<Outcome[]> {
  const all = Object.entries(checks).map(async ([check, run]) => {
    const verdicts = await run(context).catch((error): Verdict[] => {
      const fix = hasCode(error, 403) ? "run it as a user who has that right" : undefined;
      return [{ result: "unknown", message: messageOf(error), fix }];
    });
    return verdicts.map((verdict) => ({ check, ...verdict }));
  });
  return (await Promise.all(all)).flat();
}

function describe(outcomes: readonly Outcome[], { paint }: Screen): string {
  const [resultWidth, checkWidth] = [9, 16];
  const lines = outcomes.flatMap(({ check, result, message, fix }) => [
    paint(colours[result], result.padEnd(resultWidth)) + check.padEnd(checkWidth) + printable(message),
    ...(fix ? [`${" ".repeat(resultWidth + checkWidth)}Fix: ${printable(fix)}`] : []),
  ]);
  return lines.join("\n");
}

/** Gives the exit code. */
export async function runDoctor(connection: Connection, output: "json" | "yaml" | undefined): Promise<number> {
  const credentials = connection.cluster();
  const outcomes = await withClient(credentials, async (client) => {
    const namespace = await client
      .request({ method: "GET", path: "/api" })
      .then(() => connection.hubNamespace())
      .catch((error) => {
        throw new Error(`the API server at ${credentials.server} cannot be asked: ${messageOf(error)}`);
      });
    return examine(checkContext(client, connection, namespace, Date.now()));
  });
  console.log(
    output ? documentOf({ checks: outcomes }, output) : describe(outcomes, screenOf(process.stdout, process.env)),
  );
  const has = (result: Verdict["result"]): boolean => outcomes.some((outcome) => outcome.result === result);
  return has("failed") ? troubleExitCode : Number(has("unknown"));
}
