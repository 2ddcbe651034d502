import { createInterface } from "node:readline";

/** Asks on the terminal. Anything but y or yes, the end of input included, is a no. */
export async function agrees(question: string): Promise<boolean> {
  process.stdout.write(`${question} [y/N] `);
  const lines = createInterface({ input: process.stdin });
  const { value = "" } = await lines[Symbol.asyncIterator]().next();
  lines.close();
  return /^y(es)?$/i.test(String(value).trim());
}
