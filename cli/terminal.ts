import { createInterface } from "node:readline";

/** Asks on the terminal. Anything but y or yes, the end of input included, is a no. */
export async function agrees(question: string): Promise<boolean> {
  process.stdout.write(`${question} [y/N] `);
  const lines = createInterface({ input: process.stdin });
  const { value = "" } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  return /^y(es)?$/i.test(String(value).trim());
}

/** Throws unless `--yes` or the user agrees. A program that reads the output would hide the question. */
export async function confirm(question: string, { yes, output }: { yes?: boolean; output?: string }): Promise<void> {
  if (yes) return;
  if (output) throw new Error("with --output, give --yes or --dry-run");
  if (!(await agrees(question))) throw new Error("nothing was changed: answer y, or give --yes");
}

/** Aborts at the first Ctrl-C, hang-up or termination. Later ones are ignored, so that cleaning up can finish. */
export function interruption(): AbortSignal {
  const controller = new AbortController();
  for (const name of ["SIGINT", "SIGTERM", "SIGHUP"])
    process.on(name, () => controller.abort(new Error("interrupted")));
  // Writing to a closed terminal or pipe would otherwise end the process at once.
  process.stdout.on("error", (error) => controller.abort(error));
  return controller.signal;
}
