/** Control characters, and the invisible ones that reorder, hide or break the text around them. */
const steering = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

function hex(code: number | undefined, digits: number): string {
  return (code ?? 0).toString(16).padStart(digits, "0");
}

/** Shows those characters as escapes, so that text cannot steer a terminal. */
export function printable(text: string): string {
  return text.replace(steering, (found) => `\\u{${hex(found.codePointAt(0), 0)}}`);
}

/** The same document, whose strings read back unchanged. JSON.stringify escapes only the first 32 characters. */
export function printableJson(json: string): string {
  const escaped = (unit: string): string => `\\u${hex(unit.charCodeAt(0), 4)}`;
  return json.replace(steering, (found) => (found === "\n" ? found : found.split("").map(escaped).join("")));
}

/** Likewise, for a document whose strings are all in double quotes. YAML has no surrogate pairs. */
export function printableYaml(yaml: string): string {
  return yaml.replace(steering, (found) => (found === "\n" ? found : `\\U${hex(found.codePointAt(0), 8)}`));
}

/** As one word of a command that is printed for a person to run. */
export function shellWord(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}
