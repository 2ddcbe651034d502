import { InvalidArgumentError, Option } from "commander";

/** A flag that can also be set by its variable: `--hub-id` by NODEWARD_HUB_ID. */
export function flag(flags: string, description: string): Option {
  const option = new Option(flags, description);
  return option.env(`NODEWARD_${option.name().toUpperCase().replaceAll("-", "_")}`);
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

export function logLevelFlag(): Option {
  return flag("--log-level <level>", "the least level logged")
    .choices(["debug", "info", "warn", "error"])
    .default("info");
}

export function kubeconfigFlag(): Option {
  return flag("--kubeconfig <file>", "how to reach the API server from outside a pod");
}
