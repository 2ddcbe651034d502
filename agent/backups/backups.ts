/**
 * The node's half of backups and restores, whose contract is proto/backup.proto. This file follows the hub's items, and
 * backup.ts and restore.ts run one each. Data goes from restic.ts through rest-server.ts and store.ts to S3, with requests
 * that signer.ts has the hub sign. So the node knows one password for each of its jobs, and nothing else of the store.
 */

import { tmpdir } from "node:os";
import { join } from "node:path";
import { sha256 } from "../../api/names.ts";
import { countBy, type Sample } from "../../kube/meter.ts";
import type { Scope } from "../../kube/scope.ts";
import { lockOwner } from "../../proto/backup.ts";
import type { JobProgress } from "../../proto/generated/agent.ts";
import { backupKind, type Desired, type Report, restoreKind, type SpecOf } from "../../proto/stream.ts";
import { Bandwidth } from "../bandwidth.ts";
import type { AgentContext } from "../context.ts";
import { Programs } from "../programs.ts";
import { Backup } from "./backup.ts";
import { defaultLimits, type LimitOptions, planShares, Slots } from "./limits.ts";
import { restore } from "./restore.ts";
import { discard, type JobNode, leftDirectories } from "./session.ts";
import type { HubAccess } from "./signer.ts";

export interface BackupOptions extends Partial<LimitOptions>, HubAccess {
  /** Where restic and the programs that confine it are found. */
  searchPath?: string;
  /** How long a job waits for the hub or the store. Default: five minutes. */
  backupPatienceMs?: number;
}

type JobKind = typeof backupKind | typeof restoreKind;
type Context = Pick<AgentContext, "scope" | "link" | "nodeName">;
type Status<K extends JobKind> = NonNullable<Report<K>["status"]>;

interface Job {
  run(scope: Scope): Promise<void>;
  cleanUp?(scope: Scope): Promise<void>;
}

interface Handler<K extends JobKind> {
  /** A job is stopped, and another started, when this changes. */
  identityOf(item: Desired<K>): string;
  /** `isInherited` says that the item is older than this agent. */
  jobFor(item: Desired<K>, spec: SpecOf<K>, report: (status: Status<K>) => void, isInherited: boolean): Job;
}

interface Entry<K extends JobKind> {
  item: Desired<K>;
  identity: string;
  job?: Job;
  /** The intent that is being followed, and where. */
  intent: Desired["intent"];
  scope?: Scope;
  state: "Pending" | "Created" | "Deleted";
  status?: Status<K>;
}

const jobsMetric = {
  name: "nodeward_agent_backup_jobs",
  help: "Volumes that this node is backing up or restoring, or that wait for it.",
  labelNames: ["kind", "phase"],
};

/** Runs each item of a kind once. A job goes on while the hub is away, and stops when the hub no longer wants it. */
function serve<K extends JobKind>({ scope, link }: Context, kind: K, handler: Handler<K>): void {
  const [mirror, reporter] = [link.mirror(kind), link.reporter(kind)];
  const entries = new Map<string, Entry<K>>();
  let hasSynced = false;

  function publish(entry: Entry<K>): void {
    const { item, state, status } = entry;
    if (entries.get(item.name) !== entry) return;
    reporter.set(item.name, { uid: item.uid, revision: item.revision, state, ...(status && { status }) } as Report<K>);
  }

  /** One step of an item begins only when the one before it has stopped. */
  function follow(entry: Entry<K>, intent: "Create" | "Delete"): void {
    const stopped = entry.scope?.close();
    const step = scope.child({ kind, name: entry.item.name });
    Object.assign(entry, { intent, scope: step, state: "Pending" });
    step.spawn(kind, async () => {
      await stopped;
      step.signal.throwIfAborted();
      await (intent === "Create" ? entry.job?.run(step) : entry.job?.cleanUp?.(step));
      step.signal.throwIfAborted();
      entry.state = intent === "Create" ? "Created" : "Deleted";
      if (intent === "Create") step.log.info({ status: entry.status }, "job ended");
      publish(entry);
    });
  }

  function entryFor(item: Desired<K>): Entry<K> {
    const [known, identity] = [entries.get(item.name), handler.identityOf(item)];
    const isAnew = item.intent === "Create" && (known?.identity !== identity || known.intent === "Delete");
    if (known?.item.uid === item.uid && !isAnew) return Object.assign(known, { item });
    known?.scope?.abort();
    const entry: Entry<K> = { item, identity, intent: "Hold", scope: known?.scope, state: "Pending" };
    entries.set(item.name, entry);
    return entry;
  }

  const inherited = new Set<string>();
  function update(item: Desired<K>): void {
    if (!hasSynced) inherited.add(item.uid);
    const entry = entryFor(item);
    const report = (status: Status<K>): void => publish(Object.assign(entry, { status }));
    if (item.spec && item.intent !== "Hold")
      entry.job ??= handler.jobFor(item, item.spec, report, inherited.has(item.uid));
    if (item.intent === "Delete" && entry.intent !== "Delete") follow(entry, "Delete");
    if (item.intent === "Create" && entry.intent === "Hold" && entry.job) follow(entry, "Create");
    publish(entry);
  }

  mirror.onSync(() => {
    hasSynced ||= mirror.synced;
  });
  mirror.onChange((name) => {
    const item = mirror.items.get(name);
    if (item) return update(item);
    void entries.get(name)?.scope?.close();
    entries.delete(name);
    reporter.delete(name);
  });
  reporter.markComplete();
}

function reportJobs({ scope, link }: Context): void {
  const count = (kind: string, all: (JobProgress | null | undefined)[]): Sample[] =>
    countBy("phase", ["Waiting", "Running"], all, (progress) => progress?.phase).map(([value, labels]) => [
      value,
      { kind, ...labels },
    ]);
  scope.gauge(jobsMetric, () => {
    const volumes = link
      .reporter(backupKind)
      .all()
      .flatMap(({ status }) => status?.volumes ?? []);
    const restores = link.reporter(restoreKind).all();
    return [
      ...count(
        "backup",
        volumes.map(({ progress }) => progress),
      ),
      ...count(
        "restore",
        restores.map(({ status }) => status?.progress),
      ),
    ];
  });
}

export async function startBackups(context: Context, volumes: JobNode["volumes"], given: BackupOptions): Promise<void> {
  const { scope, link, nodeName } = context;
  const options = { ...defaultLimits, ...given };
  const { hubAddress, hubCaFile, hubTokenFile, searchPath, backupPatienceMs = 300_000 } = options;
  const shares = planShares(options, process.constrainedMemory() || Number.POSITIVE_INFINITY);
  const node: JobNode = {
    volumes,
    runner: new Programs(scope, { PATH: searchPath }, 60_000),
    slots: new Slots(shares),
    hub: { hubAddress, hubCaFile, hubTokenFile },
    lockOwner: () => lockOwner(link.hub?.hubHash ?? "", nodeName),
    // Agents that share a machine, as in a sandbox, must not take each other's directories for leftovers.
    directoryPrefix: join(tmpdir(), `nodeward-job-${sha256(`${nodeName} ${hubTokenFile}`).slice(0, 8)}-`),
    discard: (directory) => discard(scope, directory),
    searchPath,
    memoryBytes: shares.memoryBytes,
    patienceMs: backupPatienceMs,
  };
  for (const directory of await leftDirectories(node.directoryPrefix)) await node.discard(directory);

  const backupLine = new Bandwidth(() => options.backupBytesPerSecond);
  const restoreLine = new Bandwidth(() => options.restoreBytesPerSecond);
  const lineFor = ({ bytesPerSecond }: SpecOf<JobKind>, shared: Bandwidth): Bandwidth =>
    Number(bytesPerSecond) > 0 ? new Bandwidth(() => Number(bytesPerSecond)) : shared;
  serve(context, backupKind, {
    identityOf: ({ uid }) => uid,
    jobFor: (item, spec, report, isInherited) =>
      new Backup(node, { item, spec, report, bandwidth: lineFor(spec, backupLine) }, isInherited),
  });
  serve(context, restoreKind, {
    // Not the revision, which also changes when the hub learns the volume's UUID.
    identityOf: ({ spec }) => JSON.stringify([spec?.repository, spec?.snapshotId, spec?.salvage]),
    jobFor: (item, spec, report) => ({
      run: (step) => restore(step, node, { item, spec, report, bandwidth: lineFor(spec, restoreLine) }),
    }),
  });
  reportJobs(context);
}
