import { type ServerWritableStream, status } from "@grpc/grpc-js";
import type { Scope } from "../../kube/scope.ts";
import type { WatchRequest } from "../../proto/generated/status.ts";
import { Outbox } from "../../proto/outbox.ts";
import { defaultKinds } from "../../proto/status-service.ts";
import { Refusal } from "../refusal.ts";
import { type Access, callerOf, type ReadRequest } from "./access.ts";
import type { Catalog } from "./catalog.ts";

export type WatchCall = ServerWritableStream<WatchRequest, object>;

const recheckRightsMs = 30_000;
/** How many names of items that have gone may wait for a watcher, beside those of the items there are. */
const maxBacklog = 10_000;
/** The present state is queued piece by piece, as the watcher takes it: one that stalls holds no copy of the fleet. */
const pieceSize = 250;

function chosen(catalogs: readonly Catalog[], kinds: readonly string[]): readonly Catalog[] {
  const known: string[] = catalogs.map(({ options }) => options.kind);
  if (kinds.some((kind) => !known.includes(kind))) {
    throw new Refusal(status.INVALID_ARGUMENT, `kinds may hold only ${known.join(", ")}`);
  }
  return catalogs.filter(({ options }) => (kinds.length > 0 ? kinds : defaultKinds).includes(options.kind));
}

function changeOf(catalog: Catalog | undefined, name: string, node: string): object | undefined {
  const item = catalog?.read(name, node);
  if (!catalog || !item) return undefined;
  const { kind } = catalog.options;
  return { kind, name, [kind.charAt(0).toLowerCase() + kind.slice(1)]: item };
}

/** Sends the present state and then changes, for as long as the scope lasts. Rejects if the watcher lags too far. */
export function follow(
  scope: Scope,
  catalogs: readonly Catalog[],
  node: string,
  write: (batch: object, done: () => void) => void,
): Promise<never> {
  const byKind = new Map<string, Catalog>(catalogs.map((catalog) => [catalog.options.kind, catalog]));
  const awaitingRoom: (() => void)[] = [];
  const outbox = new Outbox({
    read: (kind, name) => changeOf(byKind.get(kind), name, node),
    write: (batch, done) =>
      write(batch, () => {
        done();
        for (const wake of awaitingRoom.splice(0)) wake();
      }),
  });
  async function sendPresent(catalog: Catalog): Promise<void> {
    const { kind } = catalog.options;
    const keys = catalog.keys(node);
    for (let at = 0; at < keys.length; at += pieceSize) {
      while (outbox.size >= pieceSize) await scope.until(new Promise<void>((wake) => awaitingRoom.push(wake)));
      for (const key of keys.slice(at, at + pieceSize)) outbox.changed(kind, key);
    }
    outbox.snapshot(kind, []);
  }
  scope.defer(() => outbox.close());
  return new Promise((_, reject) => {
    const changed = (kind: string, key: string): void => {
      outbox.changed(kind, key);
      if (outbox.size <= catalogs.reduce((sum, { size }) => sum + size, maxBacklog)) return;
      outbox.close();
      reject(new Refusal(status.RESOURCE_EXHAUSTED, `more than ${maxBacklog} deletions behind: watch again`));
    };
    for (const catalog of catalogs) {
      const { kind, whenSynced } = catalog.options;
      scope.spawn("status watch", async () => {
        await scope.until(whenSynced);
        scope.defer(catalog.onChange((key, on) => (catalog.covers(node, on) ? changed(kind, key) : undefined)));
        await sendPresent(catalog);
      });
    }
  });
}

/** One call of StatusService.Watch. It only ever ends by throwing: `admit` does so to turn the caller away. */
export async function serveWatch(
  { scope, access, admit }: { scope: Scope; access: Access; admit: () => void },
  all: readonly Catalog[],
  call: WatchCall,
): Promise<never> {
  const caller = callerOf(call);
  const { node, kinds } = call.request;
  const catalogs = chosen(all, kinds);
  const read: ReadRequest = { verb: "watch", catalogs, node };
  await access.authorize(caller, read);
  scope.signal.throwIfAborted();
  admit();
  const recheck = async (): Promise<never> => {
    for (;;) {
      await scope.sleep(recheckRightsMs);
      await access.authorize(caller, read);
    }
  };
  return Promise.race([recheck(), follow(scope, catalogs, node, (batch, done) => call.write(batch, done))]);
}
