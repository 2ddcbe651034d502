import { Evaluator } from "../../../../agent/works/rules/evaluator.ts";
import { type Clock, systemClock } from "../../../../kube/clock.ts";
import { createLogger } from "../../../../kube/log.ts";
import { Scope } from "../../../../kube/scope.ts";
import { atEnd } from "../../../support/clean-up.ts";

export function newEvaluator(clock: Clock = systemClock) {
  const scope = new Scope(createLogger("silent"), clock);
  return { evaluator: new Evaluator(scope), close: atEnd(() => scope.close()) };
}

let shared: Evaluator | undefined;

/** One process for all the tests that do it no harm. */
export function sharedEvaluator(): Evaluator {
  shared ??= newEvaluator().evaluator;
  return shared;
}

export function objectOf(apiVersion: string, kind: string, { metadata = {}, ...rest }: Record<string, unknown> = {}) {
  return { apiVersion, kind, metadata: { name: "web", ...(metadata as object) }, ...rest };
}

/** Valid, so that the API server and kubectl can be asked about it too. */
export const deployment = objectOf("apps/v1", "Deployment", {
  metadata: { namespace: "default", labels: { "app.kubernetes.io/name": "web", constructor: "yes" } },
  spec: {
    replicas: 3,
    selector: { matchLabels: { app: "web" } },
    template: {
      metadata: { labels: { app: "web" } },
      spec: {
        containers: [
          {
            name: "app",
            image: "app:1.2.3",
            args: ["a", "b", "c", "d"],
            ports: [{ containerPort: 80 }, { containerPort: 443 }],
          },
          { name: "log", image: "log:2", stdin: true, env: [{ name: "LEVEL", value: "info" }] },
        ],
      },
    },
  },
});

export const secretValue = "aHVudGVyMg==";
export const secret = objectOf("v1", "Secret", { data: { password: secretValue } });

export const endlessJq = "repeat(.) | empty";
export const endlessCel = `${"[0,1,2,3,4,5,6,7,8,9].all(i, ".repeat(12)}true${")".repeat(12)}`;
