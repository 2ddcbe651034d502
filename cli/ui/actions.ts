/** The everyday actions. Each is planned and carried out by its command's own functions, and none destroys data. */

import { randomUUID } from "node:crypto";
import { z } from "zod";
import { jsonEqual } from "../../api/json.ts";
import { commandRequestor } from "../../api/maintenance.ts";
import { objectKey } from "../../api/object.ts";
import { shellWord } from "../../api/printable.ts";
import { nodeMaintenances, volumeBackups } from "../../api/resources.ts";
import { templateDigest } from "../../api/rollout.ts";
import type { KubeClient } from "../../kube/client.ts";
import { claims } from "../../kube/volume-kinds.ts";
import type { Action, Forecast } from "../../proto/page.ts";
import { describeBackup, planBackups } from "../backup/now.ts";
import { describeRestore } from "../backup/restore.ts";
import { planRestore } from "../backup/restore-plan.ts";
import type { Connection } from "../connection.ts";
import { endRequest, requestMaintenance, requestToFinish } from "../maintenance/maintenance.ts";
import { describePlan, planOf } from "../maintenance/overview.ts";
import { promote, readRollout, type Steering, setPaused } from "../rollout/steer.ts";
import { describeMoves } from "../volume/forecast.ts";
import { createMove, planMoves } from "../volume/move.ts";

const namePattern = "[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?";
const name = z
  .string()
  .regex(new RegExp(`^${namePattern}$`), "must be a name of lower-case letters, digits, dashes and dots");
const key = z.string().regex(new RegExp(`^${namePattern}/${namePattern}$`), "must be NAMESPACE/NAME");
/** A field that is left empty is not given. */
const optional = (schema: z.ZodString) => z.preprocess((value) => value || undefined, schema.optional());

const actionSchema = z.discriminatedUnion("type", [
  z.object({ type: z.literal("startMaintenance"), node: name, reason: optional(z.string().max(256)) }),
  z.object({ type: z.literal("finishMaintenance"), node: name, requestor: z.string().min(1) }),
  z.object({ type: z.enum(["pauseRollout", "resumeRollout", "promoteRollout"]), rollout: name }),
  z.object({ type: z.literal("backUp"), claim: key, store: optional(name) }),
  z.object({ type: z.literal("restore"), backup: key, newClaim: name }),
  z.object({ type: z.literal("move"), claim: key, toNode: optional(name) }),
]) satisfies z.ZodType<Action>;

type Of<Type extends Action["type"]> = Action & { type: Type };

interface Plan {
  text: string;
  /** Of the command that does the same. */
  args: string[];
  /** Says what it did. */
  carryOut(): Promise<string>;
}

interface Context {
  connection: Connection;
  client: KubeClient;
}

function given(flag: string, value: string | undefined): string[] {
  return value === undefined ? [] : [`${flag}=${value}`];
}

function partsOf(namespacedKey: string): { namespace: string; name: string } {
  const [namespace = "", name = ""] = namespacedKey.split("/");
  return { namespace, name };
}

async function planStart({ connection, client }: Context, { node, reason }: Of<"startMaintenance">): Promise<Plan> {
  const flags = { requestor: commandRequestor, drain: true, reason, namespace: await connection.hubNamespace() };
  // The command would change that request, and so drop its --force or its expiry.
  async function checkIsNew(): Promise<void> {
    const { items } = await client.list(nodeMaintenances);
    const own = items.find(({ spec }) => spec.nodeName === node && spec.requestorID === flags.requestor);
    if (own) throw new Error(`${node} has the request ${objectKey(own.metadata)} already`);
  }
  await checkIsNew();
  return {
    text: describePlan(await planOf(connection, node, flags)),
    args: ["maintenance", "start", node, "-n", flags.namespace, ...given("--reason", reason)],
    async carryOut() {
      await checkIsNew();
      const { metadata } = await requestMaintenance(client, node, flags);
      return `Requested maintenance of ${node} as ${objectKey(metadata)}.`;
    },
  };
}

async function planFinish({ client }: Context, { node, requestor }: Of<"finishMaintenance">): Promise<Plan> {
  const request = await requestToFinish(client, node, { requestor });
  const what = `${objectKey(request.metadata)} on ${node}`;
  return {
    text: `Would finish ${what}.`,
    args: ["maintenance", "finish", node, ...given("--requestor", requestor)],
    carryOut: () =>
      endRequest(client, request).then(() => `Finishing ${what}. The hub gives the node back once it is healthy.`),
  };
}

/** Whoever lets a rollout go on has agreed to the template that it had then. A pause is safe with any. */
async function planSteering(
  client: KubeClient,
  [verb, rollout]: ["pause" | "resume" | "promote", string],
  steer: (dryRun: boolean) => Promise<Steering>,
): Promise<Plan> {
  async function look(): Promise<{ template: string; text: string }> {
    const template = verb === "pause" ? "" : templateDigest((await readRollout(client, rollout)).spec.template);
    return { template, text: (await steer(true)).messages.join("\n") };
  }
  const shown = await look();
  return {
    text: shown.text,
    args: ["rollout", verb, rollout],
    async carryOut() {
      if (!jsonEqual(await look(), shown)) throw new Error("the rollout has changed since this forecast: ask again");
      return (await steer(false)).messages.join("\n");
    },
  };
}

async function planBackUp({ client }: Context, { claim, store }: Of<"backUp">): Promise<Plan> {
  const { namespace, name } = partsOf(claim);
  const planned = await planBackups(client, [name], { namespace, store });
  const described = (dryRun: boolean): string => planned.map((backup) => describeBackup(backup, dryRun)).join("\n");
  return {
    text: described(true),
    args: ["backup", "now", name, "-n", namespace, ...given("--store", store)],
    carryOut: () =>
      Promise.all(planned.map((backup) => client.create(volumeBackups, backup))).then(() => described(false)),
  };
}

/** It only ever creates, so a claim that comes to exist after the forecast is left alone too. */
async function planNewClaim({ client }: Context, { backup, newClaim }: Of<"restore">): Promise<Plan> {
  const { namespace, name } = partsOf(backup);
  const args = ["backup", "restore", backup, "--claim", newClaim];
  const taken = new Error(
    `claim ${namespace}/${newClaim} exists: choose another name. Only the command replaces a claim's data`,
  );
  if (await client.get(claims, { namespace, name: newClaim })) throw taken;
  const plan = await planRestore(client, namespace, [name], { claim: newClaim });
  const [claim] = plan.create;
  if (!claim) throw taken;
  await client.create(claims, claim, { dryRun: true });
  return {
    text: describeRestore(plan),
    args,
    carryOut: () =>
      client.create(claims, claim).then(() => `Claim ${namespace}/${newClaim} is made, and gets the backup's data.`),
  };
}

/** The move names the node of the forecast, so that it goes where the user was told or not at all. */
async function planMove({ client }: Context, { claim, toNode }: Of<"move">): Promise<Plan> {
  const { departures, shown, notes } = await planMoves(client, partsOf(claim), { to: toNode });
  const [departure, move] = [departures[0], shown[0]];
  if (!departure || !move) throw new Error(notes.join("\n"));
  const request = { ...departure.request, toNode: move.toNode };
  return {
    text: [describeMoves(shown), ...notes].join("\n"),
    args: ["volume", "move", claim, "--to", move.toNode],
    async carryOut() {
      const { metadata } = await createMove(client, { ...departure, request }, {});
      return `VolumeMove ${objectKey(metadata)} is made.`;
    },
  };
}

function planFor(context: Context, action: Action): Promise<Plan> {
  const { client } = context;
  switch (action.type) {
    case "startMaintenance":
      return planStart(context, action);
    case "finishMaintenance":
      return planFinish(context, action);
    case "pauseRollout":
      return planSteering(client, ["pause", action.rollout], (dryRun) =>
        setPaused(client, action.rollout, true, dryRun),
      );
    case "resumeRollout":
      return planSteering(client, ["resume", action.rollout], (dryRun) =>
        setPaused(client, action.rollout, false, dryRun),
      );
    case "promoteRollout":
      return planSteering(client, ["promote", action.rollout], (dryRun) => promote(client, action.rollout, { dryRun }));
    case "backUp":
      return planBackUp(context, action);
    case "restore":
      return planNewClaim(context, action);
    case "move":
      return planMove(context, action);
  }
}

function parsed<T>(schema: z.ZodType<T>, body: unknown): T {
  const { data, error } = schema.safeParse(body);
  if (!error) return data;
  throw new Error(
    error.issues.map(({ path, message }) => [path.join("."), message].filter(Boolean).join(": ")).join("\n"),
  );
}

const forecastLifeMs = 5 * 60_000;

/** Nothing is done but what a forecast has shown. */
export class Actions {
  readonly #context: Context;
  readonly #flags: string;
  readonly #plans = new Map<string, Plan>();

  /** `flags` lead a command to this cluster. */
  constructor(connection: Connection, client: KubeClient, flags: string) {
    this.#context = { connection, client };
    this.#flags = flags;
  }

  async forecast(body: unknown): Promise<Forecast> {
    const plan = await planFor(this.#context, parsed<Action>(actionSchema, body));
    const id = randomUUID();
    this.#plans.set(id, plan);
    setTimeout(() => this.#plans.delete(id), forecastLifeMs).unref();
    return { id, text: plan.text, command: `nodeward ${plan.args.map(shellWord).join(" ")} ${this.#flags}`.trim() };
  }

  async confirm(body: unknown): Promise<string> {
    const { id } = parsed(z.object({ id: z.string() }), body);
    const plan = this.#plans.get(id);
    this.#plans.delete(id);
    if (!plan) throw new Error("this forecast is more than 5 minutes old, or has been carried out: ask again");
    return plan.carryOut();
  }
}
