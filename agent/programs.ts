import { type ChildProcess, spawn } from "node:child_process";
import type { FileHandle } from "node:fs/promises";
import { createInterface } from "node:readline";
import type { Scope } from "../kube/scope.ts";

/** After "Timeout" and "Stuck" nobody knows what the command did, or will still do. */
type ProgramFailure = "NotFound" | "Failed" | "Timeout" | "Stuck";

export class ProgramError extends Error {
  override readonly name = "ProgramError";
  readonly reason: ProgramFailure;
  /** Of a program that ended by itself. */
  readonly exitCode: number | null;
  readonly stdout: string;

  constructor(reason: ProgramFailure, message: string, exitCode: number | null = null, stdout: string = "") {
    super(message);
    this.exitCode = exitCode;
    this.reason = reason;
    this.stdout = stdout;
  }
}

export interface RunOptions {
  /** Whether the command changes something. Such a one is left to finish when the agent stops. */
  writes?: boolean;
  /**
   * At its deadline, and when the agent stops, it is only sent SIGTERM, and the agent does not end before it has. LVM
   * puts that signal off while it writes, where SIGKILL would leave devices suspended.
   */
  mustFinish?: boolean;
  /** Its time grows with the size of a pool, so it has the long deadline. */
  slow?: boolean;
  /** Takes the output line by line, so that there is no limit to its length. It must not throw. */
  onLine?: (line: string) => void;
  /**
   * Text goes to the standard input, so that a secret is in neither the command line nor the environment, and is struck
   * from what the program complains of. An open file becomes the standard input, and stays open until the program ends.
   */
  stdin?: string | FileHandle;
  /** Variables for this command alone. */
  env?: NodeJS.ProcessEnv;
}

const metrics = {
  commands: {
    name: "nodeward_storage_commands_total",
    help: "LVM and other storage commands, by how they ended.",
    labelNames: ["command", "result"],
  },
  duration: {
    name: "nodeward_storage_command_duration_seconds",
    help: "Time from a storage command's start to its end.",
    labelNames: ["command"],
  },
};

const maxChildren = 8;
/** The long deadline, in ordinary ones. It is also when a command that must finish is killed after all. */
const patience = 60;
const maxOutputLength = 128 * 2 ** 20;

function complaintOf(title: string, stderr: string): string {
  const lines = stderr.split("\n").map((line) => line.replace(`${title}: `, "").trim());
  const errors = lines.filter((line) => line !== "" && !line.startsWith("WARNING"));
  return (errors.length > 0 ? errors : lines).join(" ").trim().slice(0, 600);
}

/** The one place where storage starts a process: no shell, the C locale, a deadline, and a bound on their number. */
export class Programs {
  readonly #scope: Scope;
  readonly env: NodeJS.ProcessEnv;
  readonly timeoutMs: number;
  readonly #waiting: (() => void)[] = [];
  /** Children past their deadline: left to finish, or waiting on a dead disk, where SIGKILL does not reach them. */
  readonly #overdue = new Map<ChildProcess, { title: string; writes: boolean }>();
  #children = 0;
  #lastWarning = "";

  constructor(scope: Scope, env: NodeJS.ProcessEnv, timeoutMs: number) {
    this.#scope = scope;
    this.env = { ...env, LC_ALL: "C", LVM_SUPPRESS_FD_WARNINGS: "1" };
    this.timeoutMs = timeoutMs;
  }

  /** Gives the standard output. */
  async run(program: string, args: readonly string[], options: RunOptions = {}): Promise<string> {
    this.#refuseIfStuck();
    while (this.#children >= maxChildren) await this.#scope.until(new Promise<void>((go) => this.#waiting.push(go)));
    this.#scope.signal.throwIfAborted();
    const child = this.#start(program, args, options);
    const title = program === "lvm" ? `lvm ${args[0]}` : program;
    const answer = Promise.race([this.#supervise(child, title, options), this.#read(child, title, options)]);
    this.#measure(title, answer);
    return this.#scope.until(answer);
  }

  #start(program: string, args: readonly string[], { stdin, env }: RunOptions): ChildProcess {
    const input = typeof stdin === "string" ? "pipe" : (stdin?.fd ?? "ignore");
    // In a process group of its own, so that a kill reaches its helpers, and a terminal's Ctrl-C does not reach it.
    const child = spawn(program, args, {
      env: { ...this.env, ...env },
      stdio: [input, "pipe", "pipe"],
      detached: true,
    });
    // A program may end without reading. Its exit code then says how it went.
    child.stdin?.on("error", () => {}).end(stdin);
    return child;
  }

  #measure(command: string, answer: Promise<string>): void {
    const { meter, clock } = this.#scope;
    const count = meter.counter(metrics.commands);
    // An alert watches this series, and would miss an increase that made it.
    count({ command, result: "Timeout" }, 0);
    const startedAt = clock.elapsed();
    const record = (result: ProgramFailure | "ok"): void => {
      count({ command, result });
      meter.histogram(metrics.duration)((clock.elapsed() - startedAt) / 1000, { command });
    };
    void answer.then(
      () => record("ok"),
      (error: ProgramError) => record(error.reason),
    );
  }

  /** A write that may still take effect makes every read worthless. */
  #refuseIfStuck(): void {
    const overdue = [...this.#overdue.values()];
    const blocker = overdue.length >= maxChildren / 2 ? overdue[0] : overdue.find((child) => child.writes);
    if (!blocker) return;
    const message = `${blocker.title} is past its deadline and has not ended; if that lasts, check the node's disks`;
    throw new ProgramError("Stuck", message);
  }

  /** Holds the child's slot until it has ended, and rejects at its deadline. */
  #supervise(child: ChildProcess, title: string, { writes = false, mustFinish, slow }: RunOptions): Promise<never> {
    const { clock, signal } = this.#scope;
    const timeoutMs = this.timeoutMs * (slow ? patience : 1);
    const kill = (): void => killGroup(child);
    const stop = mustFinish ? (): void => void child.kill("SIGTERM") : kill;
    this.#children++;
    if (mustFinish) this.#scope.spawn(title, () => new Promise((ended) => child.on("close", ended)));
    return new Promise((_, reject) => {
      let cancelDeadline = clock.after(timeoutMs, () => {
        this.#overdue.set(child, { title, writes });
        stop();
        if (mustFinish) cancelDeadline = clock.after(timeoutMs * patience, kill);
        reject(new ProgramError("Timeout", `${title} did not end within ${timeoutMs} ms`));
      });
      if (mustFinish || !writes) signal.addEventListener("abort", stop);
      child.on("close", () => {
        cancelDeadline();
        signal.removeEventListener("abort", stop);
        this.#overdue.delete(child);
        this.#children--;
        this.#waiting.shift()?.();
      });
    });
  }

  #read(child: ChildProcess, title: string, { onLine, stdin }: RunOptions): Promise<string> {
    return new Promise((resolve, reject) => {
      let stdout = "";
      let stderr = "";
      if (onLine && child.stdout) createInterface({ input: child.stdout }).on("line", onLine);
      child.stdout?.setEncoding("utf8").on("data", (chunk: string) => {
        if (onLine) return;
        if (stdout.length > maxOutputLength) return killGroup(child);
        stdout += chunk;
      });
      child.stderr?.setEncoding("utf8").on("data", (chunk: string) => {
        stderr = (stderr + chunk).slice(-8192);
      });
      child.on("error", (error: NodeJS.ErrnoException) => {
        if (error.code === "ENOENT") reject(new ProgramError("NotFound", `${child.spawnfile} is not on the PATH`));
        else reject(new ProgramError("Failed", `${title}: ${error.message}`));
      });
      child.on("close", (code, signal) => {
        const secret = typeof stdin === "string" && stdin.trim();
        if (secret) stderr = stderr.replaceAll(secret, "[secret]");
        if (code !== 0) {
          const message = `${title}: ${complaintOf(title, stderr) || signal || code}`;
          return reject(new ProgramError("Failed", message, code, stdout));
        }
        this.#warn(title, stderr.trim());
        resolve(stdout);
      });
    });
  }

  #warn(command: string, warning: string): void {
    if (warning === "" || warning === this.#lastWarning) return;
    this.#lastWarning = warning;
    this.#scope.log.debug({ command, warning }, "command warned");
  }
}

/** Kills a child that was spawned `detached`, and all that it has started. */
export function killGroup({ pid }: ChildProcess): void {
  try {
    if (pid !== undefined) process.kill(-pid, "SIGKILL");
  } catch {
    // It has ended by itself.
  }
}
