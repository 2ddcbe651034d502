import { mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { build } from "esbuild";
import { bundleOptions, pageOptions } from "./bundle-options.ts";

// Only what has changed is written, so that a build does not disturb a program that is running from the last one.

const { outdir } = bundleOptions;
const results = await Promise.all([build({ ...bundleOptions, write: false }), build({ ...pageOptions, write: false })]);
const outputFiles = results.flatMap((result) => result.outputFiles);
await mkdir(outdir, { recursive: true });
for (const { path, contents, text } of outputFiles) {
  if ((await readFile(path).catch(() => undefined))?.equals(contents)) continue;
  await rm(path, { force: true });
  await writeFile(path, contents, { mode: text.startsWith("#!") ? 0o755 : 0o644 });
}
const built = new Set(outputFiles.map(({ path }) => basename(path)));
for (const name of await readdir(outdir)) if (!built.has(name)) await rm(join(outdir, name), { recursive: true });
