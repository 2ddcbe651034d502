import { formatDuration } from "../api/duration.ts";
import { type KubeObject, type ObjectName, objectKey, type Resource } from "../api/object.ts";
import { printable } from "../api/printable.ts";
import { hasCode } from "../kube/api-error.ts";
import type { KubeClient } from "../kube/client.ts";
import { Informer } from "../kube/informer.ts";
import { messageOf } from "../kube/log.ts";
import { silentScope } from "./client.ts";
import { type OutputFlags, printNote } from "./output.ts";

export interface Following<T, Result> extends OutputFlags {
  /** Default: none. */
  timeoutMs?: number;
  /** What is true of the object after a timeout. */
  afterTimeout: string;
  /** Each line is printed when it first appears. */
  linesOf: (object: T) => string[];
  /** Given undefined while there is no such object. Ends the wait with anything but false, or by throwing. */
  resultOf: (object: T | undefined) => Result | false;
}

/** Watches one object through the API server, so that the wait outlasts a hub that is itself being evicted. */
export function follow<T extends KubeObject, Result>(
  client: KubeClient,
  resource: Resource<T>,
  { name, namespace }: ObjectName,
  following: Following<T, Result>,
): Promise<Result> {
  const { timeoutMs = Number.POSITIVE_INFINITY, afterTimeout } = following;
  const scope = silentScope();
  let shown: string[] = [];
  return new Promise<Result>((resolve, reject) => {
    const informer = new Informer(scope, client, resource, {
      selection: { namespace, fieldSelector: `metadata.name=${name}` },
      onError: (error) => (hasCode(error, 401, 403) ? reject(error) : console.error(printable(messageOf(error)))),
    });
    const look = (): void => {
      const object = informer.get(objectKey({ name, namespace }));
      const lines = object ? following.linesOf(object) : [];
      for (const line of lines) if (!shown.includes(line)) printNote(following, line);
      shown = lines;
      try {
        const result = following.resultOf(object);
        if (result !== false) resolve(result);
      } catch (error) {
        reject(error);
      }
    };
    informer.onChange(look);
    void informer.whenSynced.then(look);
    const timedOut = (): void =>
      reject(new Error(`gave up waiting after ${formatDuration(timeoutMs)}; ${afterTimeout}`));
    scope.defer(scope.clock.after(timeoutMs, timedOut));
  }).finally(() => scope.close());
}
