import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Luks, WrongPassphraseError } from "../../agent/luks.ts";
import { Programs } from "../../agent/programs.ts";
import { silentScope } from "../../cli/client.ts";
import { scratchDirectory } from "../support/clean-up.ts";

const env = { PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
const [old, fresh] = ["an old one\n", "-a 'new' one: ünï\nof two lines"];

function readOrNothing(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

/** The memory that this process's cryptsetups have to themselves, in KiB. */
function cryptsetupKiB(): number {
  const children = readOrNothing(`/proc/self/task/${process.pid}/children`).split(" ").filter(Boolean);
  const sizes = children.map((pid) =>
    /^Name:\scryptsetup$.*^RssAnon:\s+(\d+)/ms.exec(readOrNothing(`/proc/${pid}/status`)),
  );
  return sizes.reduce((sum, found) => sum + Number(found?.[1] ?? 0), 0);
}

// What needs device-mapper is in test/node/encryption.test.ts.
describe("LUKS headers, in files", () => {
  let scope, dir, intercept;
  const commandLines: string[] = [];
  const luks = new Luks(() => ({
    run(program, args, options) {
      commandLines.push(args.join(" "));
      return new Programs(scope, env, 120_000).run(program, intercept?.(args) ?? args, options);
    },
  }));
  const cryptsetup = (args: string[], input = "") =>
    spawnSync("cryptsetup", ["--disable-locks", ...args], { env, input });
  const opens = (file: string, passphrase: string) =>
    cryptsetup(["open", "--test-passphrase", "--key-file=-", file], passphrase).status === 0;
  async function formatted(name: string) {
    const file = join(dir, name);
    await writeFile(file, "");
    await truncate(file, 20 * 2 ** 20);
    assert.equal(await luks.hasKeyslots(file), false);
    await luks.format(file, old, 4096);
    return file;
  }

  before(async () => {
    [scope, dir] = [silentScope(), await scratchDirectory()];
  });
  afterEach(() => (intercept = undefined));
  after(() => scope.close());

  it("changes a passphrase with no moment at which neither opens it, and goes on from where it was cut off", async () => {
    const file = await formatted("rekeyed");
    const cutAt = (action: string) => {
      intercept = (args) => (args.includes(action) ? assert.fail("cut off") : args);
      return assert.rejects(luks.rekey(file, [fresh, old]), /cut off/);
    };
    const state = () => [opens(file, old), opens(file, fresh)];
    await cutAt("luksAddKey");
    assert.deepEqual(state(), [true, false]);
    await cutAt("luksKillSlot");
    assert.deepEqual(state(), [true, true]);
    intercept = undefined;
    assert.equal(await luks.rekey(file, [fresh, old]), true);
    assert.deepEqual(state(), [false, true]);
    assert.equal(await luks.rekey(file, [fresh, old]), false);
    assert.doesNotMatch(commandLines.join("\n"), /an old one|'new' one/);
  });

  it("changes nothing for a wrong passphrase, and neither tries nor removes a person's costly keyslot", async () => {
    const file = await formatted("guarded");
    const costly = ["--pbkdf-memory=70000", "--pbkdf-force-iterations=4", "--pbkdf-parallel=1"];
    assert.equal(
      cryptsetup(
        ["luksAddKey", ...costly, "--key-file=-", `--keyfile-size=${old.length}`, "--new-keyfile=-", file],
        `${old}rescue`,
      ).status,
      0,
    );
    const before = readFileSync(file);
    await assert.rejects(luks.rekey(file, [old.trim(), "rescue"]), WrongPassphraseError);
    assert.ok(readFileSync(file).equals(before));
    await luks.rekey(file, [fresh, old, "rescue"]);
    assert.ok(opens(file, "rescue"));
  });

  it("opens fifty at once within the memory that the agent's pod asks for", async function () {
    this.timeout(300_000);
    const file = await formatted("shared");
    // The key is derived as ever, and only the mapping is left out.
    intercept = (args) => args.map((each) => (each === "--allow-discards" ? "--test-passphrase" : each));
    let peakKiB = 0;
    const sampling = setInterval(() => (peakKiB = Math.max(peakKiB, cryptsetupKiB())), 20);
    const open = async (_, at: number) => (await luks.hasKeyslots(file)) && luks.open(file, [old], `volume-${at}`);
    const results = await Promise.all(Array.from({ length: 50 }, open)).finally(() => clearInterval(sampling));
    assert.ok(!results.includes(false));
    // An agent at rest leaves 50 MiB of its 128.
    assert.ok(peakKiB > 16 * 1024 && peakKiB < 50 * 1024, `${peakKiB} KiB`);
  });
});
