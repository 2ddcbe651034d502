/** Reads the XML of an S3 server's answers, and pages through ListObjectsV2, for the hub and for nodes. */

export interface Listed {
  key: string;
  sizeBytes: number;
}

const entities: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

/** The text of the first element of that name. */
export function elementOf(xml: string, name: string): string | undefined {
  const decode = (_: string, entity: string): string =>
    entities[entity] ?? String.fromCodePoint(Number(entity.replace("#", "0")));
  const text = new RegExp(`<${name}>([^<]*)</${name}>`).exec(xml)?.[1];
  return text?.replace(/&(amp|lt|gt|quot|apos|#\d{1,6}|#x[\da-fA-F]{1,5});/g, decode);
}

/** The query for the page after `cursor`, which is the `next` of the page before it. */
export function pageQuery(prefix: string, cursor = ""): Record<string, string> {
  const cut = cursor.indexOf("=");
  const name = cursor.slice(0, cut);
  // It may be a node's word.
  const isKnown = cursor.startsWith(`start-after=${prefix}`) || name === "continuation-token";
  return { "list-type": "2", prefix, ...(isKnown && { [name]: cursor.slice(cut + 1) }) };
}

/**
 * The page after `cursor`, without its folders. Undefined for a page that is cut short, leads nowhere or is something
 * else, which must never read as a shorter list.
 */
export function parsePage(xml: string, cursor = ""): { objects: Listed[]; next?: string } | undefined {
  if (!xml.includes("</ListBucketResult>")) return undefined;
  const entries = [...xml.matchAll(/<Contents>.*?<\/Contents>/gs)].map(([entry]) => ({
    // The copy lets go of the page, which a slice of it would keep alive.
    key: Buffer.from(elementOf(entry, "Key") ?? "").toString(),
    sizeBytes: Number(elementOf(entry, "Size")),
  }));
  const objects = entries.filter(({ key }) => !key.endsWith("/"));
  if (elementOf(xml, "IsTruncated") !== "true") return { objects };
  // The server's token serves only after an empty page. That of SeaweedFS 4.09 skips keys where the prefix has folders.
  const [lastKey, token] = [objects.at(-1)?.key, elementOf(xml, "NextContinuationToken")];
  const next = lastKey ? `start-after=${lastKey}` : token && `continuation-token=${token}`;
  return next && next !== cursor ? { objects, next } : undefined;
}
