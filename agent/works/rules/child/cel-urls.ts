import type { Environment } from "@marcbachmann/cel-js";
import { define, strictly } from "./cel-library.ts";

/** Kubernetes' URLs: absolute, or an absolute path. The standard URL class would drop default ports and change case. */

const urlPattern = /^(?:([A-Za-z][-+.A-Za-z0-9]*):)?(?:\/\/(?:[^/?#]*@)?([^/?#]*))?([^?#]*)(?:\?([^#]*))?/;
const hostPattern = /^(?:\[([^\]]*)\]|([^\s:[\]\\^`{|}]*))(?::(\d*))?$/;

class Url {
  text = "";
  scheme = "";
  host = "";
  hostname = "";
  port = "";
  path = "";
  query = "";
}

function isMalformed(text: string): boolean {
  return /\p{Cc}/u.test(text) || /^[^?]*%(?![0-9A-Fa-f]{2})/.test(text);
}

export function parseUrl(text: string): Url | undefined {
  const [, scheme = "", host = "", path = "", query = ""] = urlPattern.exec(text) as RegExpExecArray;
  const authority = hostPattern.exec(host);
  if (!authority || isMalformed(text) || !(scheme || text.startsWith("/"))) return undefined;
  const [hostname, port] = [authority.slice(1, 3).join(""), authority.slice(3).join("")];
  return Object.assign(new Url(), { text, scheme: scheme.toLowerCase(), host, hostname, port, path, query });
}

/** In `mailto:someone`, what follows the scheme is not a path. */
function escapedPath({ path }: Url): string {
  return path.startsWith("/") ? path.replace(/[^-\w.~!$&'()*+,;=:@[\]/%]+/g, encodeURIComponent) : "";
}

function queryOf({ query }: Url): Map<string, string[]> {
  const parameters = new URLSearchParams(query);
  return new Map([...parameters.keys()].map((key) => [key, parameters.getAll(key)]));
}

export function addUrls(environment: Environment): void {
  environment.registerType("URL", Url);
  environment.registerOperator("URL == URL", (left: Url, right: Url) => left.text === right.text);
  define(environment, {
    "url(string): URL": strictly("a URL", parseUrl),
    "isURL(string): bool": (text: string) => parseUrl(text) !== undefined,
    "URL.getScheme(): string": (url: Url) => url.scheme,
    "URL.getHost(): string": (url: Url) => url.host,
    "URL.getHostname(): string": (url: Url) => url.hostname,
    "URL.getPort(): string": (url: Url) => url.port,
    "URL.getEscapedPath(): string": escapedPath,
    "URL.getQuery(): map<string, list<string>>": queryOf,
  });
}
