import { randomBytes } from "node:crypto";
import { closeSync, constants, mkdirSync, openSync, readFileSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { shellWord } from "../../../api/printable.ts";
import { waitFor } from "../../../cli/poll.ts";
import type { Daemon } from "../../../cli/sandbox/daemon.ts";

export interface StartOptions {
  env?: Record<string, string>;
  stdin?: string;
}

export interface ExecOptions extends StartOptions {
  /** When it passes, the command is killed and the call throws. Default: 2 minutes. */
  timeoutMs?: number;
}

export interface Outcome {
  stdout: string;
  stderr: string;
  /** 128 plus the signal's number if it was killed. */
  code: number;
}

export interface GuestProcess {
  /** Its output and errors so far. They outlive a power cut. */
  log(): string;
  running(): boolean;
  /** Its exit code, or undefined if the guest stopped first. */
  ended: Promise<number | undefined>;
  /** Signals it and its children. */
  signal(signal: NodeJS.Signals): Promise<void>;
  /** Signals it and its children, by default with SIGKILL, and waits for its end. */
  kill(signal?: NodeJS.Signals): Promise<void>;
}

/** Undefined until the guest has written a whole line there. */
function lineIn(file: string): string | undefined {
  try {
    return /^(.*)\n/.exec(readFileSync(file, "utf8"))?.[1];
  } catch {
    return undefined;
  }
}

/**
 * Runs commands in a guest. A job's script, output and exit code are files in the shared directory. Only its name goes
 * to the guest's serial port, through a named pipe to which any process may write.
 */
export class Jobs {
  readonly #qemu: Daemon;
  readonly #dir: string;
  readonly pipe: string;
  /** The guest writes it when it takes jobs, and removes it when it shuts down. */
  readonly bootFile: string;

  constructor(qemu: Daemon, { dir, sharedDir }: { dir: string; sharedDir: string }) {
    this.#qemu = qemu;
    this.#dir = join(sharedDir, "jobs");
    this.pipe = join(dir, "jobs");
    this.bootFile = join(sharedDir, "boot-id");
    mkdirSync(this.#dir, { recursive: true });
  }

  bootID(): string | undefined {
    return this.#qemu.pid === undefined ? undefined : lineIn(this.bootFile);
  }

  async exec(argv: string[], { timeoutMs = 120_000, ...options }: ExecOptions = {}): Promise<Outcome> {
    const job = this.#launch(argv, options, "err");
    let timer: NodeJS.Timeout;
    const late = new Promise<"late">((resolve) => {
      timer = setTimeout(resolve, timeoutMs, "late");
    });
    const code = await Promise.race([job.ended, late]).finally(() => clearTimeout(timer));
    const [stdout, stderr] = [job.read("out"), job.read("err")];
    if (typeof code === "number") return { stdout, stderr, code };
    // Not awaited: a guest that hangs would not answer this either.
    if (code === "late") this.#launch(job.signalCommand("SIGKILL"), {}, "err");
    const why = code === "late" ? `no end within ${timeoutMs} ms` : "the guest stopped";
    throw new Error(`${argv.join(" ")}: ${why}\n${stdout}${stderr}`);
  }

  start(argv: string[], options: StartOptions = {}): GuestProcess {
    const { ended, running, read, signalCommand } = this.#launch(argv, options, "out");
    const signal = async (name: NodeJS.Signals) => {
      if (running()) await this.exec(signalCommand(name));
    };
    const kill = async (name: NodeJS.Signals = "SIGKILL") => {
      await signal(name);
      await waitFor(`${argv[0]} to end`, () => !running());
    };
    return { log: () => read("out"), running, ended, signal, kill };
  }

  #launch(argv: string[], { env = {}, stdin = "" }: StartOptions, errorsTo: "out" | "err") {
    const bootID = this.bootID();
    if (!bootID) throw new Error(`${argv.join(" ")}: the guest is not running`);
    const job = randomBytes(6).toString("hex");
    const file = (suffix: string) => join(this.#dir, `${job}.${suffix}`);
    const word = (suffix: string) => shellWord(file(suffix));
    const script = [
      `exec <${word("in")} >${word("out")} 2>${errorsTo === "out" ? "&1" : word("err")}`,
      `echo $$ >/run/guest/${job}.pid`,
      ...Object.entries(env).map(([name, value]) => `export ${shellWord(`${name}=${value}`)}`),
      `exec ${argv.map(shellWord).join(" ")}\n`,
    ];
    const contents = { in: stdin, out: "", err: "", sh: script.join("\n") };
    for (const [suffix, content] of Object.entries(contents)) writeFileSync(file(suffix), content);
    const pipe = openSync(this.pipe, constants.O_WRONLY | constants.O_NONBLOCK);
    writeSync(pipe, `${job}\n`);
    closeSync(pipe);
    const running = () => lineIn(file("code")) === undefined && this.bootID() === bootID;
    const ended = (async () => {
      for (let pauseMs = 10; running(); pauseMs = Math.min(250, pauseMs * 1.1)) await sleep(pauseMs);
      const code = lineIn(file("code"));
      return code === undefined ? undefined : Number(code);
    })();
    const signalGroup = 'until [ -s "$0" ]; do sleep 0.05; done; read -r pid <"$0"; kill -s "$1" -- "-$pid"';
    return {
      ended,
      running,
      read: (suffix: string) => readFileSync(file(suffix), "utf8"),
      signalCommand: (signal: NodeJS.Signals) => ["sh", "-c", signalGroup, `/run/guest/${job}.pid`, signal.slice(3)],
    };
  }
}
