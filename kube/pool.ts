import type { IncomingHttpHeaders, OutgoingHttpHeaders } from "node:http";
import type { Readable } from "node:stream";

/** A request as it goes on the wire. */
export interface Outgoing {
  method: string;
  /** With its query. */
  path: string;
  /** Their names are in lower case. */
  headers: OutgoingHttpHeaders;
  body: string | undefined;
  /** A watch or a log stays open for minutes, so it does not count among the requests in flight. */
  isLong: boolean;
  signal: AbortSignal;
  /** Asked at the last moment, after any wait for a connection. An error stops the request. */
  veto(): Error | undefined;
}

export interface Answer {
  code: number;
  headers: IncomingHttpHeaders;
  /** Fails if it is cut short. */
  body: Readable;
}

/** The connections to one server that share a CA and a client certificate. */
export interface Pool {
  send(outgoing: Outgoing): Promise<Answer>;
  close(): void;
}

/** Further requests wait their turn, so that a burst queues here and not in the API server. */
export const maxInFlight = 32;
