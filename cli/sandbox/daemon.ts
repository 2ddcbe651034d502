import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdirSync, openSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { waitFor } from "../poll.ts";

export interface Launch {
  program: string;
  args: string[];
  /** Default: ours. */
  env?: NodeJS.ProcessEnv;
  /** Default: ours. */
  cwd?: string;
}

function readOrEmpty(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

/** When a live process started, which tells it from a later one with the same pid. Empty if there is none. */
export function birthOf(pid: number): string {
  if (process.platform !== "linux") return birthFromPs(pid);
  const stat = readOrEmpty(`/proc/${pid}/stat`);
  // The fields after the program's name, which may itself hold spaces and brackets.
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  // A zombie holds its ports and files until its last thread has gone.
  if (stat === "" || (fields[0] === "Z" && Number(fields[17]) <= 1)) return "";
  return `${readOrEmpty("/proc/sys/kernel/random/boot_id").trim()} ${fields[19]}`;
}

function birthFromPs(pid: number): string {
  try {
    return execFileSync("ps", ["-o", "lstart=", "-p", String(pid)], { env: { LC_ALL: "C", TZ: "UTC" } }).toString();
  } catch {
    return "";
  }
}

/** A background process, known only by its files in a directory, so that a later command can find and stop it. */
export class Daemon {
  readonly name: string;
  readonly pidFile: string;
  readonly logFile: string;
  readonly #birthFile: string;
  #logStart = 0;

  constructor(dir: string, name: string) {
    this.name = name;
    this.pidFile = join(dir, "run", `${name}.pid`);
    this.logFile = join(dir, "logs", `${name}.log`);
    this.#birthFile = join(dir, "run", `${name}.birth`);
  }

  static allIn(dir: string): Daemon[] {
    try {
      const pidFiles = readdirSync(join(dir, "run")).filter((file) => file.endsWith(".pid"));
      return pidFiles.map((file) => new Daemon(dir, file.slice(0, -".pid".length)));
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ENOENT") return [];
      throw error;
    }
  }

  /** Undefined unless the very process that was started still runs. */
  get pid(): number | undefined {
    const pid = Number(readOrEmpty(this.pidFile));
    if (!Number.isInteger(pid) || pid <= 1) return undefined;
    const birth = birthOf(pid);
    return birth !== "" && birth === readOrEmpty(this.#birthFile) ? pid : undefined;
  }

  async start({ program, args, env, cwd }: Launch): Promise<void> {
    for (const file of [this.pidFile, this.logFile]) mkdirSync(dirname(file), { recursive: true });
    this.#logStart = readOrEmpty(this.logFile).length;
    const log = openSync(this.logFile, "a");
    const child = spawn(program, args, { env, cwd, detached: true, stdio: ["ignore", log, log] });
    closeSync(log);
    if (child.pid !== undefined) {
      writeFileSync(this.#birthFile, birthOf(child.pid));
      writeFileSync(this.pidFile, `${child.pid}\n`);
    }
    child.unref();
    await once(child, "spawn");
  }

  /** What it has logged since `start`. */
  log(): string {
    return readOrEmpty(this.logFile).slice(this.#logStart);
  }

  /** Throws, quoting the end of its log, if it has ended. */
  assertRunning(): void {
    if (this.pid !== undefined) return;
    const lastLines = this.log().trimEnd().split("\n").slice(-10).join("\n");
    throw new Error(`${this.name} has ended. The end of ${this.logFile}:\n${lastLines}`);
  }

  /** Signals its process group, which includes the commands it runs. */
  signal(signal: NodeJS.Signals): void {
    const { pid } = this;
    try {
      if (pid !== undefined) process.kill(-pid, signal);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ESRCH") throw error;
    }
  }

  async kill(): Promise<void> {
    this.signal("SIGKILL");
    await waitFor(`${this.name} to end`, () => this.pid === undefined);
    for (const file of [this.pidFile, this.#birthFile]) rmSync(file, { force: true });
  }
}
