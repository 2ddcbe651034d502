import { isIPv6 } from "node:net";
import { InvalidArgumentError, Option } from "commander";
import { parseDuration } from "../api/duration.ts";

/** A flag that can also be set by its variable: `--hub-id` by NODEWARD_HUB_ID. */
export function flag(flags: string, description: string): Option {
  const option = new Option(flags, description);
  const variable = `NODEWARD_${option.name().toUpperCase().replaceAll("-", "_")}`;
  return option.required || option.optional ? option.env(variable) : withBooleanVariable(option, variable);
}

/** Commander gives a boolean flag whenever its variable exists, so it is not told of one that says no. */
function withBooleanVariable(option: Option, variable: string): Option {
  const text = process.env[variable];
  if (text === "false" || text === "0") return option;
  if (text === undefined || text === "true" || text === "1") return option.env(variable);
  // Thrown while parsing, so that only a command with this flag fails.
  return option.env(variable).argParser(() => {
    throw new Error(`${variable} (--${option.name()}) must be true, false, 1 or 0, not ${JSON.stringify(text)}`);
  });
}

/** Has commander report what `parse` throws as a mistake in the flag. */
export function parsedBy<T>(parse: (text: string) => T): (text: string) => T {
  return (text) => {
    try {
      return parse(text);
    } catch (error) {
      throw new InvalidArgumentError((error as Error).message);
    }
  };
}

export function integerBetween(min: number, max: number): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`It must be a whole number from ${min} to ${max}.`);
  };
}

export function nonEmpty(text: string): string {
  if (text === "") throw new InvalidArgumentError("It must not be empty.");
  return text;
}

export function nodeName(text: string): string {
  if (/^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/.test(text)) return text;
  throw new InvalidArgumentError("It must be a Node's name: up to 253 lower-case letters, digits, dashes and dots.");
}

/** `lowestPort` is 0 for an address to listen on, where that takes a free port. */
export function hostAndPort(lowestPort: 0 | 1): (text: string) => string {
  return (text) => {
    const [, bracketed, port] = /^(?:\[(.+)\]|[\w.-]+):(\d+)$/.exec(text) ?? [];
    if (Number(port) >= lowestPort && Number(port) <= 65_535 && (!bracketed || isIPv6(bracketed))) return text;
    throw new InvalidArgumentError(`It must be host:port or [IPv6]:port, with a port from ${lowestPort} to 65535.`);
  };
}

export function logLevelFlag(): Option {
  return flag("--log-level <level>", "the least level logged")
    .choices(["debug", "info", "warn", "error"])
    .default("info");
}

export function kubeconfigFlag(): Option {
  return flag("--kubeconfig <file>", "how to reach the API server from outside a pod");
}

export function httpListenFlag(): Option {
  return flag(
    "--http-listen <host:port>",
    "where to serve /healthz, /readyz and /metrics (default: nowhere)",
  ).argParser(hostAndPort(0));
}

export function switchFlag(name: string, description: string): Option {
  return flag(`--${name} <mode>`, description).choices(["on", "off"]).default("on");
}

/** Gives milliseconds. */
export function durationFlag(name: string, description: string, usual?: string, parse = parseDuration): Option {
  const option = flag(`--${name} <duration>`, description).argParser(parsedBy(parse));
  return usual === undefined ? option : option.default(parse(usual), usual);
}

/** Without `usual`, a command waits as long as it takes. */
export function timeoutFlag(description: string, usual?: string): Option {
  return durationFlag("timeout", description, usual);
}

/** Every command that lists or plans has it, and prints through `printResult`. `others` are formats for people. */
export function outputFlag(description = "for programs", others: string[] = []): Option {
  return flag("-o, --output <format>", description).choices(["json", "yaml", ...others]);
}

export function dryRunFlag(description = "only say what it would do"): Option {
  return flag("--dry-run", description);
}

export function namespaceFlag(description: string): Option {
  return flag("-n, --namespace <name>", description).argParser(nonEmpty);
}

/** For a command that otherwise looks at all namespaces. No variable narrows that unseen. */
export function scopeFlag(description: string): Option {
  return new Option("-n, --namespace <name>", description).argParser(nonEmpty);
}

/** `-n` completes a bare name, and must agree with a namespace that is written out. */
export function qualifiedName(text: string, namespace: string | undefined): string {
  if (namespace === undefined || text.startsWith(`${namespace}/`)) return text;
  if (text.includes("/")) throw new Error(`${text} is not in the namespace ${namespace}`);
  return `${namespace}/${text}`;
}

/** kubectl's `-f`, which may be repeated and may list several. `readManifests` takes its value. */
export function filenameFlag(description: string): Option {
  return new Option("-f, --filename <file>", `a file, a directory, or - for standard input; ${description}`).argParser(
    (text, earlier: string[] | undefined) => [...(earlier ?? []), ...text.split(",").map(nonEmpty)],
  );
}
