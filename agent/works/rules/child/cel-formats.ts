import { type Environment, Optional } from "@marcbachmann/cel-js";
import { define, defineNamespace } from "./cel-library.ts";
import { parseUrl } from "./cel-urls.ts";

/** Kubernetes' named string formats. */

type Test = (text: string) => boolean;

class Format {
  readonly name: string;
  readonly test: Test;

  constructor(name: string, test: Test) {
    this.name = name;
    this.test = test;
  }
}

function matching(pattern: RegExp, maxLength = Number.POSITIVE_INFINITY): Test {
  return (text) => text.length <= maxLength && pattern.test(text);
}

/** A prefix gets a suffix later, so it may end in a dash. */
function prefixOf(test: Test): Test {
  return (text) => test(text.replace(/.-$/, "a"));
}

const dns1123Label = matching(/^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/, 63);
const dns1035Label = matching(/^[a-z]([-a-z0-9]*[a-z0-9])?$/, 63);
const dns1123Subdomain = matching(/^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/, 253);
const simpleName = matching(/^[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$/, 63);

function qualifiedName(text: string): boolean {
  const slash = text.indexOf("/");
  return simpleName(text.slice(slash + 1)) && (slash < 0 || dns1123Subdomain(text.slice(0, slash)));
}

function date(text: string): boolean {
  // An impossible day, such as 30 February, rolls over into the next month.
  return /^\d{4}-\d\d-\d\d$/.test(text) && new Date(text).getUTCDate() === Number(text.slice(8));
}

function datetime(text: string): boolean {
  return date(text.slice(0, 10)) && /^T([01]\d|2[0-3])(:[0-5]\d){2}(\.\d+)?(Z|[-+]\d\d:\d\d)$/i.test(text.slice(10));
}

const tests: Record<string, Test> = {
  dns1123Label,
  dns1123Subdomain,
  dns1035Label,
  dns1123LabelPrefix: prefixOf(dns1123Label),
  dns1123SubdomainPrefix: prefixOf(dns1123Subdomain),
  dns1035LabelPrefix: prefixOf(dns1035Label),
  qualifiedName,
  labelValue: (text) => text === "" || simpleName(text),
  uri: (text) => parseUrl(text) !== undefined,
  uuid: matching(/^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$/i),
  byte: (text) => text.length % 4 === 0 && /^[A-Za-z0-9+/]+={0,2}$/.test(text),
  date,
  datetime,
};

export function addFormats(environment: Environment): void {
  const formats = new Map(Object.entries(tests).map(([name, test]) => [name, new Format(name, test)]));
  environment.registerType("Format", Format);
  environment.registerOperator("Format == Format", (left: Format, right: Format) => left === right);
  defineNamespace(environment, "format");
  for (const [name, format] of formats) define(environment, { [`formatFunctions.${name}(): Format`]: () => format });
  define(environment, {
    "formatFunctions.named(string): optional<Format>": (_: unknown, name: string) => Optional.of(formats.get(name)),
    "Format.validate(string): optional<list<string>>": ({ name, test }: Format, text: string) =>
      test(text) ? Optional.none() : Optional.of([`does not match the format ${name}`]),
  });
}
