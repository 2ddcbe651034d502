import { execFile } from "node:child_process";
import { accessSync, constants, statSync } from "node:fs";
import { delimiter, join } from "node:path";

/** Runs a program to its end, without a shell, and gives its output. A failure quotes what the program said. */
export function run(
  program: string,
  args: string[],
  { env, timeoutMs = 60_000, signal }: { env?: NodeJS.ProcessEnv; timeoutMs?: number; signal?: AbortSignal } = {},
): Promise<string> {
  return new Promise((resolve, reject) => {
    const options = { env, signal, timeout: timeoutMs, maxBuffer: 64 * 2 ** 20 };
    const child = execFile(program, args, options, (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      const said = error.killed ? `no answer within ${timeoutMs} ms` : stderr.trim() || stdout.trim() || error.message;
      reject(new Error(`${program} ${args.join(" ")}: ${said}`, { cause: error }));
    });
    child.stdin?.end();
  });
}

export function pathDirectories(env: NodeJS.ProcessEnv): string[] {
  return (env.PATH ?? "").split(delimiter).filter((directory) => directory !== "");
}

export function findExecutable(name: string, directories: string[]): string | undefined {
  return directories.map((directory) => join(directory, name)).find(isExecutable);
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

export function flags(values: Record<string, string | number | boolean>): string[] {
  return Object.entries(values).map(([name, value]) => `--${name}=${value}`);
}
