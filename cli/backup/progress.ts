import { printable } from "../../api/printable.ts";
import { screenOf } from "../output.ts";
import { roughSize } from "../status/columns.ts";

type Output = Parameters<typeof screenOf>[0] & { write(text: string): unknown };

const barWidth = 20;

/** On a terminal, one line that is drawn again. Elsewhere, a line for each tenth. It writes to standard error. */
export class ProgressBar {
  readonly #output: Output;
  readonly #isTerminal: boolean;
  #shown = "";
  #said = "";

  constructor(output: Output = process.stderr, env: NodeJS.ProcessEnv = process.env) {
    this.#output = output;
    this.#isTerminal = screenOf(output, env).isTerminal;
  }

  /** A total of 0 is not known yet. */
  show(label: string, doneBytes: number, totalBytes: number): void {
    const share = totalBytes > 0 ? Math.min(1, doneBytes / totalBytes) : 0;
    const bar = "#".repeat(Math.floor(share * barWidth)).padEnd(barWidth, ".");
    const [done, total] = [doneBytes, totalBytes].map((bytes) => roughSize(BigInt(bytes)));
    const line = `[${bar}] ${`${Math.floor(share * 100)}%`.padStart(4)}  ${done}${totalBytes > 0 ? ` of ${total}` : ""}  ${printable(label)}`;
    const state = this.#isTerminal ? line : `${label} ${Math.floor(share * 10)}`;
    if (state === this.#shown) return;
    this.#shown = state;
    // A line that wrapped could not be drawn again.
    this.#output.write(this.#isTerminal ? `\r\x1b[K${line.slice(0, (this.#output.columns || 80) - 1)}` : `${line}\n`);
  }

  /** A line that stays. The same is not said twice in a row. */
  say(text: string): void {
    if (text === this.#said) return;
    this.#said = text;
    this.end();
    this.#output.write(`${printable(text)}\n`);
  }

  end(): void {
    if (!this.#isTerminal || this.#shown === "") return;
    this.#output.write("\r\x1b[K");
    this.#shown = "";
  }
}
