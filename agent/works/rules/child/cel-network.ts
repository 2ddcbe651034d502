import { isIPv4, isIPv6 } from "node:net";
import type { Environment } from "@marcbachmann/cel-js";
import { define, defineNamespace, strictly } from "./cel-core.ts";

// Kubernetes' IP addresses and CIDR ranges.

class Ip {
  readonly bits: bigint;
  readonly width: 32 | 128;

  constructor(bits: bigint, width: 32 | 128) {
    this.bits = bits;
    this.width = width;
  }
}

class Cidr {
  readonly ip: Ip;
  readonly length: number;

  constructor(ip: Ip, length: number) {
    this.ip = ip;
    this.length = length;
  }
}

/** The URL parser writes IPv6 addresses in their shortest form, in hexadecimal throughout. */
function shortened(ipv6: string): string {
  return new URL(`http://[${ipv6}]`).hostname.slice(1, -1);
}

/** Kubernetes refuses zones, and IPv4 addresses mapped into IPv6. */
function parseIp(text: string): Ip | undefined {
  if (isIPv4(text))
    return new Ip(
      text.split(".").reduce((bits, part) => (bits << 8n) + BigInt(part), 0n),
      32,
    );
  if (!isIPv6(text) || text.includes("%")) return undefined;
  const [head = [], tail = []] = shortened(text)
    .split("::")
    .map((half) => half.split(":"));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill(""), ...tail];
  const bits = BigInt(`0x${groups.map((group) => group.padStart(4, "0")).join("")}`);
  return bits >> 32n === 0xffffn ? undefined : new Ip(bits, 128);
}

function ipText({ bits, width }: Ip): string {
  if (width === 32) return [24n, 16n, 8n, 0n].map((shift) => (bits >> shift) & 0xffn).join(".");
  return shortened(
    bits
      .toString(16)
      .padStart(32, "0")
      .replace(/.{4}(?!$)/g, "$&:"),
  );
}

function parseCidr(text: string): Cidr | undefined {
  const [, address = "", length] = /^(.+)\/(0|[1-9]\d*)$/.exec(text) ?? [];
  const parsed = parseIp(address);
  return parsed && Number(length) <= parsed.width ? new Cidr(parsed, Number(length)) : undefined;
}

const ip = strictly("an IP address", parseIp);
const cidr = strictly("a CIDR range", parseCidr);

function masked({ ip: { bits, width }, length }: Cidr): Cidr {
  const hostBits = BigInt(width - length);
  return new Cidr(new Ip((bits >> hostBits) << hostBits, width), length);
}

function containsIp(range: Cidr, address: Ip): boolean {
  return (
    range.ip.width === address.width && (range.ip.bits ^ address.bits) >> BigInt(address.width - range.length) === 0n
  );
}

function containsCidr(outer: Cidr, inner: Cidr): boolean {
  return outer.length <= inner.length && containsIp(outer, inner.ip);
}

function within(...ranges: string[]): (address: Ip) => boolean {
  return (address) => ranges.some((range) => containsIp(cidr(range), address));
}

const unspecified = ["0.0.0.0/32", "::/128"];
const loopback = ["127.0.0.0/8", "::1/128"];
const linkLocalUnicast = ["169.254.0.0/16", "fe80::/10"];
const multicast = ["224.0.0.0/4", "ff00::/8", "255.255.255.255/32"];
const notGlobalUnicast = within(...unspecified, ...loopback, ...linkLocalUnicast, ...multicast);

export function addAddresses(environment: Environment): void {
  const cidrText = (range: Cidr): string => `${ipText(range.ip)}/${range.length}`;
  environment.registerType("IP", Ip).registerType("CIDR", Cidr);
  environment.registerOperator("IP == IP", (left: Ip, right: Ip) => ipText(left) === ipText(right));
  environment.registerOperator("CIDR == CIDR", (left: Cidr, right: Cidr) => cidrText(left) === cidrText(right));
  defineNamespace(environment, "ip");
  define(environment, {
    "ip(string): IP": ip,
    "isIP(string): bool": (text: string) => parseIp(text) !== undefined,
    "ipFunctions.isCanonical(string): bool": (_: unknown, text: string) => ipText(ip(text)) === text,
    "string(IP): string": ipText,
    "IP.family(): int": ({ width }: Ip) => (width === 32 ? 4n : 6n),
    "IP.isUnspecified(): bool": within(...unspecified),
    "IP.isLoopback(): bool": within(...loopback),
    "IP.isLinkLocalUnicast(): bool": within(...linkLocalUnicast),
    "IP.isLinkLocalMulticast(): bool": (address: Ip) =>
      within("224.0.0.0/24")(address) || ((address.bits >> 112n) & 0xff0fn) === 0xff02n,
    "IP.isGlobalUnicast(): bool": (address: Ip) => !notGlobalUnicast(address),
    "cidr(string): CIDR": cidr,
    "isCIDR(string): bool": (text: string) => parseCidr(text) !== undefined,
    "string(CIDR): string": cidrText,
    "CIDR.containsIP(IP): bool": containsIp,
    "CIDR.containsIP(string): bool": (range: Cidr, text: string) => containsIp(range, ip(text)),
    "CIDR.containsCIDR(CIDR): bool": containsCidr,
    "CIDR.containsCIDR(string): bool": (range: Cidr, text: string) => containsCidr(range, cidr(text)),
    "CIDR.ip(): IP": (range: Cidr) => range.ip,
    "CIDR.masked(): CIDR": masked,
    "CIDR.prefixLength(): int": (range: Cidr) => BigInt(range.length),
  });
}

// Kubernetes' URLs: absolute, or an absolute path. The standard URL class would drop default ports and change case.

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
