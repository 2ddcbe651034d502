/**
 * StatusService: the fleet as the hub sees it, to list, get and watch over gRPC.
 *
 * Begin with `startStatus`. Each kind that is served is a `Catalog`, made in `nodes.ts`, `works.ts`, `storage.ts`,
 * `claims.ts`, `protection.ts` or `maintenances.ts`. `access.ts` asks the API server what a caller may read.
 */

import { type handleUnaryCall, type Server, status } from "@grpc/grpc-js";
import { HealthImplementation, protoPath as healthProto } from "grpc-health-check";
import type { Scope } from "../../kube/scope.ts";
import type { GetRequest, ListRequest, PlanRequest } from "../../proto/generated/status.ts";
import { loadStatusService } from "../../proto/load.ts";
import { listMethodOf, type StatusKind, statusServiceName } from "../../proto/status-service.ts";
import type { HubContext } from "../context.ts";
import { Refusal } from "../refusal.ts";
import type { Switches } from "../switches.ts";
import { Access, type Caller, callerOf, failureOf, type ReadRequest } from "./access.ts";
import type { Catalog } from "./catalog.ts";
import { claimCatalog } from "./claims.ts";
import { foreignGroupsOf } from "./foreign-groups.ts";
import { allPods, type MaintenancePlanner, maintenanceCatalog, planFor, policyCatalog } from "./maintenances.ts";
import { agentCatalog, nodeCatalog, poolCatalog, rolloutCatalog } from "./nodes.ts";
import { pageOf } from "./paging.ts";
import { protectionCatalogs } from "./protection.ts";
import { addReflection } from "./reflection.ts";
import { groupCatalog, snapshotCatalog, volumeCatalog } from "./storage.ts";
import { serveWatch, type WatchCall } from "./watch.ts";
import { type EvictionsOf, evictionCatalog, workCatalog } from "./works.ts";

const syncWaitMs = 5000;
const maxWatches = 256;

interface Serving {
  scope: Scope;
  access: Access;
}

function logFieldsOf(call: Pick<WatchCall, "getPeer" | "getPath">): Record<string, string> {
  return { peer: call.getPeer(), method: call.getPath() };
}

/** Such a call gets no scope of its own, which would cost as much as its answer. */
function unary<Request>(
  context: Serving,
  answer: (context: Serving, caller: Caller, request: Request) => Promise<object>,
): handleUnaryCall<Request, object> {
  return (call, respond) => {
    const { log, signal } = context.scope;
    void (async () => answer(context, callerOf(call), call.request))().then(
      (response) => respond(null, response),
      (error) => respond(failureOf({ log: log.child(logFieldsOf(call)), signal }, error)),
    );
  };
}

async function synced(scope: Scope, catalog: Catalog): Promise<void> {
  const { options } = catalog;
  if (!catalog.synced) await Promise.race([options.whenSynced, scope.sleep(syncWaitMs)]);
  if (catalog.synced) return;
  throw new Refusal(
    status.UNAVAILABLE,
    `the hub has not been able to list ${options.resource.plural}; its log says why`,
  );
}

function methodsOf(context: Serving, catalog: Catalog): Record<string, handleUnaryCall<never, object>> {
  const { options } = catalog;
  async function admit({ scope, access }: Serving, caller: Caller, read: Omit<ReadRequest, "catalogs">): Promise<void> {
    await access.authorize(caller, { ...read, catalogs: [catalog] });
    await synced(scope, catalog);
  }
  return {
    [listMethodOf(options.kind)]: unary(context, async (own, caller, request: ListRequest) => {
      await admit(own, caller, { verb: "list", node: request.node });
      return pageOf(catalog, request);
    }),
    [`Get${options.kind}`]: unary(context, async (own, caller, request: GetRequest) => {
      const { node, name } = request;
      if (!name || name.length > 253) throw new Refusal(status.INVALID_ARGUMENT, "name needs 1 to 253 characters");
      if (options.needsNode && !node) throw new Refusal(status.INVALID_ARGUMENT, "node is required");
      await admit(own, caller, { verb: "get", node, name });
      const item = catalog.read(options.keyOf(request), node);
      if (item) return item;
      throw new Refusal(status.NOT_FOUND, `no ${options.kind} ${JSON.stringify(name)}${node && ` on node ${node}`}`);
    }),
  };
}

function planMethod(context: Serving, catalog: Catalog, planner: MaintenancePlanner): handleUnaryCall<never, object> {
  return unary(context, async ({ scope, access }, caller, request: PlanRequest) => {
    await access.authorize(caller, { verb: "list", node: request.node, catalogs: [catalog, allPods] });
    await synced(scope, catalog);
    return planFor(planner, request);
  });
}

function foreignMethod(context: Serving, hub: HubContext, volumes: Catalog): handleUnaryCall<never, object> {
  const groupsOf = foreignGroupsOf(hub);
  return unary(context, async ({ access }, caller, { node }: ListRequest) => {
    if (!node) throw new Refusal(status.INVALID_ARGUMENT, "node is required");
    await access.authorize(caller, { verb: "list", node, catalogs: [volumes] });
    return groupsOf(node);
  });
}

function watchMethod(context: Serving, catalogs: readonly Catalog[]): (call: WatchCall) => void {
  const watches = new Set<WatchCall>();
  return (call) => {
    const [scope, access] = [context.scope.child(logFieldsOf(call)), context.access];
    call.once("cancelled", () => void scope.close());
    const admit = (): void => {
      if (watches.size >= maxWatches) {
        throw new Refusal(status.RESOURCE_EXHAUSTED, `past the limit of ${maxWatches} watches per hub`);
      }
      watches.add(call);
    };
    void serveWatch({ scope, access, admit }, catalogs, call).catch((error) => {
      watches.delete(call);
      call.emit("error", failureOf(scope, error));
      return scope.close();
    });
  };
}

/** An empty list would say that there are none, which a hub that does not look cannot know. */
function switchedOff(
  name: keyof Switches,
  kinds: StatusKind[],
  ...others: string[]
): Record<string, handleUnaryCall<never, object>> {
  const failure = { code: status.FAILED_PRECONDITION, details: `the hub runs with --${name} off` };
  const methods = [...kinds.flatMap((kind) => [listMethodOf(kind), `Get${kind}`]), ...others];
  return Object.fromEntries(methods.map((method) => [method, (_, respond) => respond(failure)]));
}

/**
 * Adds StatusService to the server, with health and reflection, which need no token. `evictionsOf` and `planner` are
 * undefined where their features are switched off.
 */
export function startStatus(
  context: HubContext,
  server: Server,
  evictionsOf: EvictionsOf | undefined,
  planner: MaintenancePlanner | undefined,
): void {
  const { scope, client, switches } = context;
  const serving = { scope, access: new Access(client, scope.clock) };
  const maintenances = planner && maintenanceCatalog(context, planner);
  const volumes = switches.storage ? volumeCatalog(context) : undefined;
  const catalogs: Catalog[] = [
    agentCatalog(context),
    switches.works ? workCatalog(context) : undefined,
    volumes,
    evictionsOf && evictionCatalog(context, evictionsOf),
    maintenances,
    ...[nodeCatalog, poolCatalog, rolloutCatalog, policyCatalog].map((catalogOf) => catalogOf(context)),
    ...(switches.storage ? [groupCatalog, snapshotCatalog, claimCatalog] : []).map((catalogOf) => catalogOf(context)),
    ...(switches.storage ? protectionCatalogs(context) : []),
  ].filter((catalog) => catalog !== undefined);
  server.addService(
    loadStatusService(),
    Object.assign(
      // Each is replaced below, where its kind has a catalog.
      switchedOff("works", ["Work", "Eviction"]),
      switchedOff("storage", ["Volume", "Group", "Snapshot", "Claim", "BackupStore", "BackupPolicy", "Backup", "Move"]),
      switchedOff("maintenance", ["Maintenance"], "PlanMaintenance"),
      { Watch: watchMethod(serving, catalogs) },
      volumes
        ? { ListForeignGroups: foreignMethod(serving, context, volumes) }
        : switchedOff("storage", [], "ListForeignGroups"),
      planner && maintenances && { PlanMaintenance: planMethod(serving, maintenances, planner) },
      ...catalogs.map((each) => methodsOf(serving, each)),
    ),
  );
  addReflection(server, ["status.proto", healthProto]);
  const health = new HealthImplementation({ "": "SERVING", [statusServiceName]: "NOT_SERVING" });
  health.addToServer(server);
  scope.spawn("status health", async () => {
    // A cluster can do without the CRDs of these.
    const needed = catalogs.filter(({ options }) => !options.spansNodes && !options.resource.optional);
    await scope.until(Promise.all(needed.map(({ options }) => options.whenSynced)));
    health.setStatus(statusServiceName, "SERVING");
  });
}
