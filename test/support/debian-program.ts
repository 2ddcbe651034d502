import { chmod, readdir } from "node:fs/promises";
import { join } from "node:path";
import { findExecutable, pathDirectories, run } from "../../cli/sandbox/run.ts";
import { scratchDirectory } from "./clean-up.ts";

let cache: Promise<string> | undefined;

/** Containers turn apt's cache off, and each call then spends a second on reading the lists. */
async function apt(args: string[], dir = "."): Promise<string> {
  cache ??= scratchDirectory();
  const option = `--option=Dir::Cache::pkgcache=${join(await cache, "pkgcache.bin")}`;
  return run("env", ["-C", dir, "apt-get", option, ...args], { timeoutMs: 150_000 });
}

/** apt's lists may be missing or out of date. */
function withLists<T>(action: () => Promise<T>): Promise<T> {
  return action().catch(() => apt(["-qq", "update"]).then(action));
}

/** Packages are only unpacked, because installing can start a server. Gives their root. */
async function unpack(packages: () => Promise<string[]>): Promise<string> {
  const [files, root] = [await scratchDirectory(), await scratchDirectory()];
  await withLists(async () => apt(["-qq", "download", ...(await packages())], files));
  for (const file of await readdir(files)) await run("dpkg-deb", ["-x", join(files, file), root]);
  await chmod(root, 0o755);
  return root;
}

/** The program on PATH, or else from Debian's package. */
export async function debianProgram(name: string, debianPackage: string): Promise<string> {
  const own = findExecutable(name, pathDirectories(process.env));
  if (own) return own;
  const root = await unpack(async () => [debianPackage]).catch((cause) =>
    Promise.reject(new Error(`${name} is not on PATH, and apt cannot fetch it`, { cause })),
  );
  return join(root, "usr/bin", name);
}

/** The packages with the libraries that this machine lacks for them, which go into LD_LIBRARY_PATH as `libraries`. */
export async function debianTree(packages: string[]): Promise<{ root: string; libraries: string }> {
  const root = await unpack(async () => {
    const plan = await apt(["--simulate", "install", "--no-install-recommends", ...packages]);
    const lacking = plan.match(/(?<=^Inst )lib\S+(?= \()/gm) ?? [];
    return [...new Set([...packages, ...lacking])];
  });
  const architectures = (await readdir("/usr/lib")).filter((name) => name.includes("-linux-"));
  const libraries = architectures.flatMap((name) => [join(root, "usr/lib", name), join(root, "lib", name)]);
  return { root, libraries: libraries.join(":") };
}
