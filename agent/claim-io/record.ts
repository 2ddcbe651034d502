import { mkdir, open, readFile, rename } from "node:fs/promises";
import { dirname, join } from "node:path";
import { csiDriverName } from "../../api/csi-names.ts";
import { type IoLimits, ioLimitNames } from "../../api/io-limits.ts";
import { field, jsonEqual } from "../../api/json.ts";
import type { Logger } from "../../kube/log.ts";

/** By the name of a PersistentVolume. */
export type LimitsByPv = ReadonlyMap<string, IoLimits>;

function isWhole(limits: unknown): limits is IoLimits {
  return ioLimitNames.every((name) => /^\d+$/.test(String(field(limits, name))));
}

/** The limits that the hub last gave, on the node's own disk: its pods start after a reboot whether or not a hub is there. */
export class LimitRecord {
  readonly #path: string | undefined;
  #saved: Record<string, unknown> = {};

  /** Without a kubelet's directory no pod has a volume, and nothing is kept. */
  constructor(kubeletDirectory: string | undefined) {
    this.#path = kubeletDirectory && join(kubeletDirectory, "plugins", csiDriverName, "io-limits.json");
  }

  /** A damaged one counts as empty, since the hub says it all again. */
  async load(log: Logger): Promise<LimitsByPv> {
    try {
      if (this.#path) this.#saved = { ...JSON.parse(await readFile(this.#path, "utf8")) };
    } catch (err) {
      if ((err as NodeJS.ErrnoException).code !== "ENOENT") log.warn({ err }, "cannot read the recorded limits");
    }
    return new Map(Object.entries(this.#saved).filter((entry): entry is [string, IoLimits] => isWhole(entry[1])));
  }

  /** Returns once they would survive a power cut. */
  async save(limits: LimitsByPv): Promise<void> {
    const content = Object.fromEntries(limits);
    if (!this.#path || jsonEqual(content, this.#saved)) return;
    const [directory, draft] = [dirname(this.#path), `${this.#path}.new`];
    await mkdir(directory, { recursive: true, mode: 0o750 });
    const file = await open(draft, "w", 0o600);
    await file
      .writeFile(JSON.stringify(content))
      .then(() => file.sync())
      .finally(() => file.close());
    await rename(draft, this.#path);
    const parent = await open(directory);
    await parent.sync().finally(() => parent.close());
    this.#saved = content;
  }
}
