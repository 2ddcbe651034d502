import { type ChildProcess, spawn } from "node:child_process";
import type { Scope } from "../../kube/scope.ts";
import { killGroup } from "../kill-group.ts";

/** After "Timeout" and "Stuck" nobody knows what the command did, or will still do. */
export type ProgramFailure = "NotFound" | "Failed" | "Timeout" | "Stuck";

export class ProgramError extends Error {
  override readonly name = "ProgramError";
  readonly reason: ProgramFailure;
  /** Of a program that ended by itself. */
  readonly exitCode: number | null;

  constructor(reason: ProgramFailure, message: string, exitCode: number | null = null) {
    super(message);
    this.exitCode = exitCode;
    this.reason = reason;
  }
}

export interface RunOptions {
  /** Whether the command changes something. Such a one is left to finish when the agent stops. */
  writes?: boolean;
  /**
   * Takes the output as the answer before the process has ended. LVM spends about half of its run time on the way
   * out, waiting for the kernel to free its I/O context, after it has done everything and released its locks.
   */
  answered?: (stdout: string) => boolean;
}

const metrics = {
  commands: {
    name: "nodeward_storage_commands_total",
    help: "LVM and other storage commands, by how they ended.",
    labelNames: ["command", "result"],
  },
  duration: {
    name: "nodeward_storage_command_duration_seconds",
    help: "Time from a storage command's start to its answer.",
    labelNames: ["command"],
  },
};

const maxChildren = 8;
const maxOutputLength = 128 * 2 ** 20;

function complaintOf(title: string, stderr: string): string {
  const lines = stderr.split("\n").map((line) => line.replace(`${title}: `, "").trim());
  const errors = lines.filter((line) => line !== "" && !line.startsWith("WARNING"));
  return (errors.length > 0 ? errors : lines).join(" ").trim().slice(0, 600);
}

/** The one place where storage starts a process: no shell, the C locale, a deadline, and a bound on their number. */
export class Programs {
  readonly #scope: Scope;
  readonly #env: NodeJS.ProcessEnv;
  readonly #timeoutMs: number;
  readonly #waiting: (() => void)[] = [];
  /** Children that outlived SIGKILL, as one does that waits on a dead disk. */
  readonly #overdue = new Map<ChildProcess, { title: string; writes: boolean }>();
  #children = 0;
  #lastWarning = "";

  constructor(scope: Scope, env: NodeJS.ProcessEnv, timeoutMs: number) {
    this.#scope = scope;
    this.#env = { ...env, LC_ALL: "C", LVM_SUPPRESS_FD_WARNINGS: "1" };
    this.#timeoutMs = timeoutMs;
  }

  /** Gives the standard output. */
  async run(program: string, args: readonly string[], options: RunOptions = {}): Promise<string> {
    this.#refuseIfStuck();
    while (this.#children >= maxChildren) await this.#scope.until(new Promise<void>((go) => this.#waiting.push(go)));
    this.#scope.signal.throwIfAborted();
    // In a process group of its own, so that a kill reaches its helpers, and a terminal's Ctrl-C does not reach it.
    const child = spawn(program, args, { env: this.#env, stdio: ["ignore", "pipe", "pipe"], detached: true });
    const title = program === "lvm" ? `lvm ${args[0]}` : program;
    const answer = Promise.race([this.#supervise(child, title, options), this.#read(child, title, options)]);
    this.#measure(title, answer);
    return this.#scope.until(answer);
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
    if (blocker) throw new ProgramError("Stuck", `${blocker.title} hangs and cannot be killed; check the node's disks`);
  }

  /** Holds the child's slot until it has ended, and rejects at its deadline. */
  #supervise(child: ChildProcess, title: string, { writes = false }: RunOptions): Promise<never> {
    const { clock, signal } = this.#scope;
    this.#children++;
    return new Promise((_, reject) => {
      const kill = (): void => killGroup(child);
      const cancelDeadline = clock.after(this.#timeoutMs, () => {
        this.#overdue.set(child, { title, writes });
        kill();
        reject(new ProgramError("Timeout", `${title} did not end within ${this.#timeoutMs} ms`));
      });
      if (!writes) signal.addEventListener("abort", kill);
      child.on("close", () => {
        cancelDeadline();
        signal.removeEventListener("abort", kill);
        this.#overdue.delete(child);
        this.#children--;
        this.#waiting.shift()?.();
      });
    });
  }

  #read(child: ChildProcess, title: string, { answered }: RunOptions): Promise<string> {
    return new Promise((resolve, reject) => {
      let stdout = "";
      let stderr = "";
      child.stdout?.setEncoding("utf8").on("data", (chunk: string) => {
        if (stdout.length > maxOutputLength) return killGroup(child);
        stdout += chunk;
        if (chunk.endsWith("\n") && answered?.(stdout)) resolve(stdout);
      });
      child.stderr?.setEncoding("utf8").on("data", (chunk: string) => {
        stderr = (stderr + chunk).slice(-8192);
      });
      child.on("error", (error: NodeJS.ErrnoException) => {
        if (error.code === "ENOENT") reject(new ProgramError("NotFound", `${child.spawnfile} is not on the PATH`));
        else reject(new ProgramError("Failed", `${title}: ${error.message}`));
      });
      child.on("close", (code, signal) => {
        if (code !== 0)
          return reject(new ProgramError("Failed", `${title}: ${complaintOf(title, stderr) || signal || code}`, code));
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
