import { stringify } from "yaml";
import { objectKey } from "../../api/object.ts";
import { printable } from "../../api/printable.ts";
import { counted, someOf } from "../../api/wording.ts";
import type { KubeClient } from "../../kube/client.ts";
import { messageOf } from "../../kube/log.ts";
import { withClient } from "../client.ts";
import type { Connection } from "../connection.ts";
import { documentOf } from "../output.ts";
import { withHub } from "../status/status-client.ts";
import { formatTable } from "../table.ts";
import { type Driver, driverNamed } from "./drivers.ts";
import { batchesOf, type Goal, type MigrationStep, type Plan, planFor } from "./plan.ts";
import { Migration } from "./steps.ts";
import { takeSurvey } from "./survey.ts";

export interface MigrateOptions {
  from: string;
  undo?: boolean;
  finish?: boolean;
  dryRun?: boolean;
  yes?: boolean;
  evict: boolean;
  output?: "json" | "yaml";
  timeout: number;
}

/** The command's user. */
export interface Terminal {
  print(text: string): void;
  agrees(question: string): Promise<boolean>;
  /** From this call on, Ctrl-C only aborts the signal. */
  interruption(): AbortSignal;
}

type Say = (line: string) => void;

function sayingTo(terminal: Terminal): Say {
  return (line) => terminal.print(printable(line));
}

function isDue({ action }: MigrationStep): boolean {
  return action !== "none" && action !== "leave";
}

/** The plan as people and programs see it. */
function summaryOf(driver: Driver, goal: Goal, { refusal, warning, groups, steps, strangers, classes }: Plan) {
  const volumes = steps.map(({ claim, handle, pv, node, vgName, action, why, pods }) => ({
    claim,
    volume: handle,
    node,
    volumeGroup: vgName,
    size: pv?.spec.capacity?.storage,
    action,
    why,
    restarts: pods.map(({ metadata }) => objectKey(metadata)),
  }));
  const taken = groups.map(({ metadata, spec }) => ({
    name: metadata.name,
    node: spec.local.nodeName,
    volumeGroup: spec.actualVGNameOnTheNode,
    isNew: metadata.uid === undefined,
  }));
  return {
    driver: driver.name,
    goal,
    refusal,
    warning,
    groups: taken,
    volumes,
    leftAlone: strangers,
    storageClasses: classes,
  };
}

function print(terminal: Terminal, { groups, volumes, leftAlone, warning }: ReturnType<typeof summaryOf>): void {
  const section = (title: string, table: string): void => terminal.print(`${title}\n${table}\n`);
  const fresh = groups.filter(({ isNew }) => isNew);
  if (fresh.length > 0)
    section(
      "Groups to take over:",
      formatTable(
        { NODE: (row) => row.node, GROUP: (row) => row.volumeGroup, LVMVOLUMEGROUP: (row) => row.name },
        fresh,
      ),
    );
  if (volumes.length > 0) {
    const table = formatTable(
      {
        CLAIM: (row) => row.claim ?? `(${row.volume})`,
        NODE: (row) => row.node,
        GROUP: (row) => row.volumeGroup,
        SIZE: (row) => row.size,
        ACTION: (row) => row.action,
        RESTARTS: (row) => someOf(row.restarts),
        NOTE: (row) => row.why,
      },
      volumes,
    );
    section("Volumes:", table);
  }
  if (leftAlone.length > 0)
    section(
      "Left alone:",
      formatTable(
        { NODE: (row) => row.node, VOLUME: (row) => row.volume, SIZE: (row) => row.size, WHY: (row) => row.why },
        leftAlone,
      ),
    );
  if (warning) sayingTo(terminal)(`Warning: ${warning}.`);
}

function questionFor({ name }: Driver, goal: Goal, due: readonly MigrationStep[]): string {
  const pods = counted(new Set(due.flatMap((step) => step.pods)).size, "pod");
  if (goal === "finish") return `Make ${name} forget ${counted(due.length, "volume")}? This cannot be undone.`;
  return `${goal === "undo" ? "Give back" : "Take over"} ${counted(due.length, "claim")}, and restart ${pods}?`;
}

async function follow(
  migration: Migration,
  goal: Goal,
  plan: Plan,
  { driver, say }: { driver: Driver; say: Say },
): Promise<void> {
  const due = plan.steps.filter(isDue);
  if (goal === "finish") {
    for (const step of due)
      await (step.action === "protect" && step.record ? migration.release(step.record) : migration.finish(step));
    return;
  }
  for (const group of plan.groups) await migration.adoptGroup(group);
  for (const batch of batchesOf(due)) {
    const names = batch.map(({ claim }) => claim).join(", ");
    // The next claims may be this workload's other replicas, so nothing more is touched after a failure.
    await migration.change(batch, goal).catch((cause: unknown) => {
      throw new Error(`stopped at ${names}: ${messageOf(cause)}. Run this again to go on`, { cause });
    });
    say(goal === "undo" ? `${names} is with ${driver.name} again.` : `${names} has come over.`);
  }
}

function conclude(
  { name }: Driver,
  goal: Goal,
  { steps, classes }: Plan,
  { isPartial, terminal }: { isPartial: boolean; terminal: Terminal },
): void {
  const say = sayingTo(terminal);
  const left = steps.filter(({ action }) => action === "leave");
  if (goal === "migrate" && steps.some(({ action }) => action !== "leave"))
    say(
      `When the workloads are well, run: nodeward migrate --from ${name} --finish. Until then, --undo takes this back.`,
    );
  if (goal !== "finish") return;
  if (classes.length > 0) {
    say("For new claims, and for these to grow, put these in the place of the driver's classes:");
    for (const each of classes)
      terminal.print(`---\n${stringify(each, { version: "1.1" }).replace(/[^\n]+/g, printable)}`);
  }
  if (left.length > 0) say(`${name} still has ${counted(left.length, "volume")}, which its uninstall may destroy.`);
  else if (!isPartial) say(`${name} has no volumes left, and can be uninstalled.`);
}

async function run(
  client: KubeClient,
  driver: Driver,
  goal: Goal,
  { plan, options, terminal }: { plan: Plan; options: MigrateOptions; terminal: Terminal },
): Promise<void> {
  const say = sayingTo(terminal);
  const due = plan.steps.filter(isDue);
  if (due.length === 0) return say(`There is nothing to ${goal}.`);
  if (!options.yes && !(await terminal.agrees(questionFor(driver, goal, due))))
    throw new Error("nothing was changed; answer yes, or give --yes");
  const session = {
    client,
    timeoutMs: options.timeout,
    evict: options.evict,
    interrupted: terminal.interruption(),
    say,
  };
  await follow(new Migration(session, driver), goal, plan, { driver, say });
}

/** Gives false if it has had to leave a claim. */
export async function migrate(
  connection: Connection,
  claims: string[],
  options: MigrateOptions,
  terminal: Terminal,
): Promise<boolean> {
  const driver = driverNamed(options.from);
  const goal = options.undo ? "undo" : options.finish ? "finish" : "migrate";
  if (options.output && !options.dryRun) throw new Error("-o shows only the plan; give --dry-run with it");
  return withClient(connection.cluster(), async (client) => {
    const survey = await withHub(await connection.hub(), (hub) => takeSurvey(client, hub, driver));
    const plan = planFor(survey, { goal, claims, evict: options.evict });
    if (options.output) terminal.print(documentOf(summaryOf(driver, goal, plan), options.output));
    else print(terminal, summaryOf(driver, goal, plan));
    if (plan.refusal) throw new Error(plan.refusal);
    if (options.dryRun) return true;
    await run(client, driver, goal, { plan, options, terminal });
    conclude(driver, goal, plan, { isPartial: claims.length > 0, terminal });
    // A snapshot never comes over, and is no reason for a script to stop.
    return !plan.steps.some(({ action, claim }) => action === "leave" && (claim !== undefined || goal === "undo"));
  });
}
