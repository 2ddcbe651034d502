import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { shellWord } from "../../../api/printable.ts";
import { findExecutable, pathDirectories } from "../../../cli/sandbox/run.ts";
import { atEnd } from "../../support/clean-up.ts";
import { debianTree } from "../../support/debian-program.ts";
import { eventually } from "../../support/wait.ts";

/** The shell on PATH, or else from Debian's packages, with the lines that let it find its files there. */
async function findShell(name: string) {
  const own = findExecutable(name, pathDirectories(process.env));
  if (own) return { program: own, env: {}, preamble: "" };
  const { root, libraries } = await debianTree([name, `${name}-common`]);
  // Fish takes the folders beside its program only if all of them exist.
  await mkdir(join(root, "usr/etc/fish"), { recursive: true });
  const forZsh = `module_path=(${root}/usr/lib/*/zsh/*); fpath=(${root}/usr/share/zsh/functions/**/*(/))`;
  const program = findExecutable(name, [join(root, "usr/bin"), join(root, "bin")]);
  return { program, env: { LD_LIBRARY_PATH: libraries }, preamble: name === "zsh" ? forZsh : "" };
}

/** With the lines of the manual. Kubectl's own script for bash needs a further package. */
const startUp = {
  bash: { file: ".bashrc", text: "source <(nodeward completion bash)\nPS1='ready> '" },
  zsh: {
    file: ".zshrc",
    text: `autoload -U compinit; compinit -u -D; bindkey -e
      source <(nodeward completion zsh); source <(kubectl completion zsh); PS1='ready> '`,
  },
  fish: {
    file: ".config/fish/config.fish",
    text: `nodeward completion fish | source; kubectl completion fish | source
      function fish_prompt; echo 'ready> '; end`,
  },
};

/** An interactive shell on a terminal of its own, in `home`. */
export async function openShell(name: keyof typeof startUp, home: string, env: NodeJS.ProcessEnv) {
  const { program, preamble, env: own } = await findShell(name);
  // Without the second, fish starts to read all manual pages in the background.
  for (const dir of [".config/fish", ".local/share/fish/generated_completions"])
    await mkdir(join(home, dir), { recursive: true });
  await writeFile(join(home, ".zshenv"), `${preamble}\nunsetopt global_rcs\n`);
  await writeFile(join(home, startUp[name].file), `${startUp[name].text}\n`);
  const terminal = spawn("script", ["--quiet", "--command", `exec ${shellWord(program)} -i`, "/dev/null"], {
    cwd: home,
    env: { HOME: home, TERM: "xterm", LANG: "C.UTF-8", SHELL: "/bin/sh", ...own, ...env },
  });
  const ended = once(terminal, "close");
  const close = atEnd(async () => {
    terminal.kill("SIGKILL");
    await ended;
  });
  let screen = "";
  terminal.stdout.on("data", (chunk) => (screen += chunk));
  await eventually(() => assert.match(screen, /ready>/));
  const result = join(home, "words");

  return {
    close,
    /** Types the line, Tab and `^`, and gives the words that the shell then has. A lone `^` shows that a space came. */
    async complete(line: string): Promise<string[]> {
      await rm(result, { force: true });
      screen = "";
      const [toStart, toEnd] = ["\x01", "\x05"];
      terminal.stdin.write(`${line}\t^${toStart}printf '%s\\n' ${toEnd} END >words\r`);
      const words = await eventually(async () => {
        const text = await readFile(result, "utf8").catch(() => "");
        assert.ok(text.endsWith("END\n"), screen);
        return text.split("\n").slice(0, -2);
      });
      return words;
    },
  };
}
