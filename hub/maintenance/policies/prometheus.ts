import { get as httpGet, type IncomingMessage } from "node:http";
import { get as httpsGet } from "node:https";
import { truncate } from "../../../api/conditions.ts";
import { field, fieldAt, isJsonMap } from "../../../api/json.ts";

export interface Query {
  url: string;
  query: string;
  token?: string;
  caBundle?: string;
}

const maxAnswerBytes = 8 * 2 ** 20;

/** No redirect is followed, so the token goes nowhere else. */
async function fetchAnswer({ url, query, token, caBundle }: Query, signal: AbortSignal): Promise<[number, unknown]> {
  const target = new URL(`${url.replace(/\/+$/, "")}/api/v1/query`);
  target.searchParams.set("query", query);
  const headers = { accept: "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const get = target.protocol === "https:" ? httpsGet : httpGet;
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    get(target, { headers, signal, ca: caBundle, agent: false }, resolve).on("error", reject);
  });
  const chunks: Buffer[] = [];
  let length = 0;
  for await (const chunk of response as AsyncIterable<Buffer>) {
    length += chunk.length;
    if (length > maxAnswerBytes) throw new Error(`its answer is longer than ${maxAnswerBytes / 2 ** 20} MiB`);
    chunks.push(chunk);
  }
  try {
    return [Number(response.statusCode), JSON.parse(Buffer.concat(chunks).toString())];
  } catch {
    return [Number(response.statusCode), undefined];
  }
}

/** An alert by its name, and any other series as Prometheus writes it. */
function nameOf(series: unknown): string {
  const metric = field(series, "metric");
  const { alertname, __name__: name = "", ...labels } = (isJsonMap(metric) ? metric : {}) as Record<string, string>;
  const pairs = Object.entries(labels).map(([label, value]) => `${label}=${JSON.stringify(value)}`);
  return truncate(alertname ?? `${name}{${pairs.join(",")}}`, 120);
}

/** Of what another server than Prometheus says, nothing is repeated: it would end up in a status. */
function refusalIn(status: number, answer: unknown): string {
  const error = field(answer, "errorType") && field(answer, "error");
  return typeof error === "string" ? `it answers ${status}: ${error}` : `it answers ${status}`;
}

function seriesIn(status: number, answer: unknown): unknown[] {
  if (status !== 200) throw new Error(refusalIn(status, answer));
  const warnings = field(answer, "warnings");
  const [type, result] = [fieldAt(answer, "data", "resultType"), fieldAt(answer, "data", "result")];
  if (field(answer, "status") !== "success" || !Array.isArray(result))
    throw new Error("its answer is not Prometheus's");
  if (type !== "vector" && type !== "matrix") throw new Error("the query gives a single value, and must give series");
  // A store that could not be read comes as a warning, and then an empty result shows nothing.
  if (result.length === 0 && Array.isArray(warnings) && warnings.length > 0) {
    throw new Error(`it found nothing, but warns: ${String(warnings[0])}`);
  }
  return result;
}

/** The names of the series that the query returns now, sorted and each once. Throws if it cannot be answered. */
export async function querySeries(query: Query, signal: AbortSignal): Promise<string[]> {
  const series = seriesIn(...(await fetchAnswer(query, signal)));
  return [...new Set(series.map(nameOf))].sort();
}
