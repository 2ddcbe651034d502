import { chmod, copyFile, mkdir, rm, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { shellWord } from "../../../api/printable.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { hostProgram, type Kernel } from "./host.ts";

/** Enough to mount the host's root. The guest loads the rest from there. */
const earlyModules = ["virtio_pci", "9pnet_virtio", "9p", "overlay"];

async function filesInLoadOrder({ moduleRoot, version }: Kernel): Promise<string[]> {
  const args = ["-C", "/dev/null", "-d", moduleRoot, "-S", version, "--show-depends", "-a", ...earlyModules];
  const plan = await run(hostProgram("modprobe"), args);
  return [...new Set([...plan.matchAll(/^insmod (.+?) *$/gm)].map(([, file]) => file))];
}

/** Writes an initramfs into `dir` and gives its path. `settings` become variables of init.sh and serve.sh. */
export async function buildInitramfs(dir: string, kernel: Kernel, settings: Record<string, string>): Promise<string> {
  const tree = join(dir, "initramfs");
  const busybox = hostProgram("busybox");
  for (const folder of ["bin", "modules"]) await mkdir(join(tree, folder), { recursive: true });
  await copyFile(busybox, join(tree, "bin/busybox"));
  await copyFile(new URL("init.sh", import.meta.url), join(tree, "init"));
  await chmod(join(tree, "init"), 0o755);
  await copyFile(new URL("serve.sh", import.meta.url), join(tree, "serve.sh"));
  for (const [index, file] of (await filesInLoadOrder(kernel)).entries())
    await copyFile(file, join(tree, "modules", `${String(index).padStart(2, "0")}-${basename(file)}`));
  const assignments = Object.entries(settings).map(([name, value]) => `${name}=${shellWord(value)}\n`);
  await writeFile(join(tree, "settings"), assignments.join(""));

  const archive = `${tree}.cpio`;
  await run("sh", ["-ec", 'cd "$1"; find . | "$2" cpio -o -H newc >"$3"', "sh", tree, busybox, archive]);
  await rm(tree, { recursive: true });
  return archive;
}
