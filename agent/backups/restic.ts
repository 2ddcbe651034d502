import { type ChildProcess, spawn } from "node:child_process";
import { availableParallelism } from "node:os";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { formatQuantity } from "../../api/quantity.ts";
import type { JobReason } from "../../proto/backup.ts";
import { killGroup } from "../programs.ts";
import { type Damage, JobError } from "./job-error.ts";

export interface ResticSetting {
  /** Its working directory, which also takes its cache and its temporary files. */
  directory: string;
  address: string;
  password: string;
  searchPath: string | undefined;
  memoryBytes: number;
  /** Each of them ends restic, and its reason is thrown. */
  signals: AbortSignal[];
}

/** The fields that we read of what restic prints with --json. */
export interface Message {
  message_type?: string;
  total_bytes?: number;
  bytes_done?: number;
  bytes_restored?: number;
  snapshot_id?: string;
  total_bytes_processed?: number;
  data_added_packed?: number;
  item?: string;
  error?: { message?: string };
  message?: string;
}

export interface Outcome extends Damage {
  code: number | null;
  /** Its last words. */
  complaint: string;
  /** The first of all errors that the kernel gave, and that so lies with the volume and not with the store. */
  volumeError: string | undefined;
}

export const maxErrors = 20;
/** As Go's runtime, the C library and Node.js put it. */
const outOfMemory =
  /^(?:fatal error|runtime|FATAL ERROR).*(?:out of memory|cannot allocate memory|pthread_create failed)/;
const kernelError =
  /: (?:no space left on device|input\/output error|read-only file system|disk quota exceeded|file too large|structure needs cleaning|operation not permitted|permission denied|invalid argument|argument list too long)$/;
const reasonsByCode: Record<number, JobReason> = {
  10: "RepositoryUnusable",
  11: "RepositoryLocked",
  12: "RepositoryUnusable",
};

function parse(line: string): Message {
  try {
    return line.startsWith("{") ? JSON.parse(line) : {};
  } catch {
    return {};
  }
}

export async function eachMessage(output: Readable, take: (message: Message) => void): Promise<void> {
  for await (const line of createInterface({ input: output })) take(parse(line));
}

/** Reads the standard error, in bounded memory. */
class Complaints {
  readonly errors: string[] = [];
  errorCount = 0;
  volumeError: string | undefined;
  isOutOfMemory = false;
  #lastItem: string | undefined;
  #fatal: string | undefined;
  #tail = "";

  take(line: string): void {
    const { message_type: type, item = "", error, message } = parse(line);
    if (type === "error") this.#note(item, error?.message ?? "unknown error");
    else if (type === "exit_error") this.#fatal = message?.replace(/^Fatal: /, "");
    else this.#tail = `${this.#tail} ${line}`.slice(-600);
    this.isOutOfMemory ||= outOfMemory.test(line);
  }

  get last(): string {
    return (this.#fatal ?? this.#tail).replace(/\s+/g, " ").trim();
  }

  /** A file is named once for each of its blobs. */
  #note(item: string, cause: string): void {
    if (kernelError.test(cause)) this.volumeError ??= `${item}: ${cause}`;
    if (item === this.#lastItem || this.errors.some((known) => known.startsWith(`${item}: `))) return;
    this.#lastItem = item;
    if (++this.errorCount <= maxErrors) this.errors.push(`${item}: ${cause}`.slice(0, 400));
  }
}

/** Each of these programs sets one thing and becomes the next, so that every thread of the last has them all. */
function confined({ memoryBytes }: ResticSetting, command: readonly string[]): string[] {
  return [
    // A killed agent leaves no restic behind.
    ["--pdeathsig=KILL", "--"],
    ["choom", "--adjust=1000", "--"],
    ["nice", "--adjustment=10", "--"],
    // Not the idle class, which a busy disk starves.
    ["ionice", "--class=best-effort", "--classdata=7", "--"],
    ["prlimit", `--data=${memoryBytes}`, "--core=0", "--"],
    command,
  ].flat();
}

function environmentOf({ directory, address, password, searchPath, memoryBytes }: ResticSetting): NodeJS.ProcessEnv {
  return {
    PATH: searchPath,
    LC_ALL: "C",
    TZ: "UTC",
    // restic records absolute paths, and Go believes this variable. So all snapshots have one path.
    PWD: "/proc/self/cwd",
    TMPDIR: `${directory}/scratch`,
    RESTIC_CACHE_DIR: `${directory}/scratch`,
    RESTIC_REPOSITORY: address,
    RESTIC_PASSWORD: password,
    RESTIC_PROGRESS_FPS: "0.5",
    // Each cut is another device, and its number would make every folder look changed.
    RESTIC_FEATURES: "device-id-for-hardlinks",
    GOMAXPROCS: String(Math.min(4, availableParallelism())),
    // The collector works harder from here on, so that only real need meets the hard limit.
    GOMEMLIMIT: String(Math.floor(memoryBytes * 0.6)),
  };
}

function ended(child: ChildProcess): Promise<[code: number | null, signal: string | null]> {
  return new Promise((resolve, reject) => {
    child.on("error", ({ message }) => reject(new JobError("ResticFailed", `restic cannot be started: ${message}`)));
    child.on("close", (code, signal) => resolve([code, signal]));
  });
}

/**
 * Runs a command in restic's environment and within its limits, while `read` takes its output. It has ended when this
 * returns or throws. Failures that mean the same for every command are thrown, and the others are the caller's to judge.
 */
export async function runConfined(
  setting: ResticSetting,
  command: readonly string[],
  read: (output: Readable) => Promise<unknown>,
  stdin?: number | AsyncIterable<Buffer>,
): Promise<Outcome> {
  const { directory: cwd, signals } = setting;
  for (const signal of signals) signal.throwIfAborted();
  const options = { cwd, env: environmentOf(setting), detached: true };
  const input = typeof stdin === "object" ? "pipe" : (stdin ?? "ignore");
  const child = spawn("setpriv", confined(setting, command), { ...options, stdio: [input, "pipe", "pipe"] });
  // The caller compares how much was read with how much there is.
  if (typeof stdin === "object") pipeline(stdin, child.stdin as Writable).catch(() => {});
  const end = ended(child);
  const kill = (): void => (child.exitCode === null && child.signalCode === null ? killGroup(child) : undefined);
  for (const signal of signals) signal.addEventListener("abort", kill);
  const complaints = new Complaints();
  createInterface({ input: child.stderr as Readable }).on("line", (line) => complaints.take(line));
  const reading = read(child.stdout as Readable).catch((error: unknown) => {
    kill();
    child.stdout?.destroy();
    throw error;
  });
  await Promise.allSettled([end, reading]);
  for (const signal of signals) signal.removeEventListener("abort", kill);
  for (const signal of signals) signal.throwIfAborted();
  const [[code, killedBy]] = await Promise.all([end, reading]);
  return judged(setting, code, killedBy, complaints);
}

function judged(setting: ResticSetting, code: number | null, killedBy: string | null, said: Complaints): Outcome {
  const limit = formatQuantity(BigInt(setting.memoryBytes));
  if (code !== 0 && said.isOutOfMemory) {
    const advice = "raise the agent's --backup-memory, and its memory limit if it has one";
    throw new JobError("OutOfMemory", `restic needs more than its ${limit} of memory; ${advice}`);
  }
  if (killedBy) throw new JobError("ResticFailed", `restic was ended by ${killedBy}; its memory limit was ${limit}`);
  const complaint = said.last.replaceAll(setting.address, "").replaceAll(setting.password, "[secret]");
  if (code === 126 || code === 127) throw new JobError("ResticFailed", `restic cannot be started: ${complaint}`);
  const reason = reasonsByCode[code ?? 0];
  if (reason) throw new JobError(reason, `restic: ${complaint}`);
  return { code, complaint, errors: said.errors, errorCount: said.errorCount, volumeError: said.volumeError };
}

/** The agent notices a store that is stuck, and waits for the hub for longer than restic would. */
export function restic(...args: string[]): string[] {
  return ["restic", "--json", "--stuck-request-timeout=30m", ...args];
}

export function describeErrors({ errors, errorCount }: Damage): string {
  const more = errorCount > 2 ? `; and ${errorCount - 2} more` : "";
  return `${errors.slice(0, 2).join("; ")}${more}`;
}
