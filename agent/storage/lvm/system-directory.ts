import { access, lstat, mkdir, readdir, readFile, rename, stat, symlink, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { sha256 } from "../../../api/names.ts";
import type { Logger } from "../../../kube/log.ts";

/**
 * Ending asynchronous I/O takes the kernel longer than the whole of a small command. LVM reads this setting before it
 * applies `--config`, so only a file can give it. It shares the first line, which keeps the numbers in LVM's complaints
 * true, and a node that sets it further down has its way.
 */
const preamble = "global { use_aio=0 } ";
const configName = "lvm.conf";

function unlessAbsent(error: NodeJS.ErrnoException): undefined {
  if (error.code !== "ENOENT") throw error;
  return undefined;
}

/**
 * The LVM_SYSTEM_DIR of our commands. It has the node's lvm.conf behind the preamble, and links to all that lies beside
 * that. It is kept among LVM's locks, where nothing prunes old files, and a full root filesystem does not matter.
 */
export class SystemDirectory {
  readonly #log: Logger;
  readonly #ofNode: string;
  readonly #ours: string;
  /** The version of the node's directory that ours was made from. */
  #copied: string | undefined;
  #hasWarned = false;

  constructor(log: Logger, ofNode: string, lockDirectory: string) {
    this.#log = log;
    this.#ofNode = resolve(ofNode);
    this.#ours = join(lockDirectory, `nodeward-${sha256(this.#ofNode).slice(0, 8)}`);
  }

  /** To be asked before each command, which then goes by the node's files as they are now. */
  async current(): Promise<string> {
    try {
      await this.#update();
      return this.#ours;
    } catch (err) {
      // All that ours adds is speed, which is no reason to leave a node without its volumes.
      if (!this.#hasWarned) this.#log.warn({ err }, "cannot turn off LVM's asynchronous I/O, so commands take longer");
      this.#hasWarned = true;
      return this.#ofNode;
    }
  }

  async #update(): Promise<void> {
    const [names = [], config, isThere] = await Promise.all([
      readdir(this.#ofNode).catch(unlessAbsent),
      stat(join(this.#ofNode, configName), { bigint: true }).catch(unlessAbsent),
      access(join(this.#ours, configName)).then(() => true, unlessAbsent),
    ]);
    const version = [config?.ino, config?.size, config?.ctimeNs, ...names].join("/");
    if (isThere && version === this.#copied) return;
    this.#copied = undefined;
    await this.#copy(names.filter((name) => name !== configName));
    this.#copied = version;
  }

  /** A link whose file has gone may stay, since to LVM that is no file. */
  async #copy(linked: readonly string[]): Promise<void> {
    const parent = dirname(this.#ours);
    await mkdir(parent, { recursive: true, mode: 0o700 });
    const { uid, mode } = await lstat(parent);
    // An lvm.conf names programs that root runs.
    if (uid !== process.getuid?.() || (mode & 0o022) !== 0) throw new Error(`other users can write to ${parent}`);
    await mkdir(this.#ours, { recursive: true, mode: 0o700 });
    const present = await readdir(this.#ours);
    for (const name of linked.filter((each) => !present.includes(each)))
      await symlink(join(this.#ofNode, name), join(this.#ours, name));
    const text = await readFile(join(this.#ofNode, configName), "latin1").catch(unlessAbsent);
    const draft = join(this.#ours, `.draft-${process.pid}`);
    await writeFile(draft, preamble + (text ?? "\n"), "latin1");
    await rename(draft, join(this.#ours, configName));
  }
}
