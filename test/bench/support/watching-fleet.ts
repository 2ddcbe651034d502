import assert from "node:assert/strict";
import { openApiClient } from "../../../agent/api-client.ts";
import { stayConnected } from "../../../agent/stream/connection.ts";
import { HubLink } from "../../../agent/stream/stream.ts";
import { startWorks } from "../../../agent/works/works.ts";
import { isTrue } from "../../../api/conditions.ts";
import { labels, tokenAudience } from "../../../api/names.ts";
import { manifestWorks } from "../../../api/resources.ts";
import { namespaces } from "../../../kube/built-in.ts";
import { systemClock } from "../../../kube/clock.ts";
import { createLogger } from "../../../kube/log.ts";
import { noMeter } from "../../../kube/meter.ts";
import { Scope } from "../../../kube/scope.ts";
import { atEnd } from "../../support/clean-up.ts";
import type { TestControlPlane } from "../../support/control-plane.ts";
import { publishedCa } from "../../support/replicas.ts";
import { eventually } from "../../support/wait.ts";
import { progress } from "./report.ts";
import { inLanes, newWork } from "./work-load.ts";

/**
 * Agents in this process, each with the real one's client, stream and works, its node's own tokens, and one work. So
 * each watches three things: its records, its ConfigMaps and the hub's EndpointSlice.
 */
export async function startWatchingFleet(plane: TestControlPlane, hubAddress: string, size: number) {
  const watches = new Set<() => Iterable<number[]>>();
  const meter = {
    ...noMeter,
    gauge({ name }, read) {
      if (name === "nodeward_watches_broken") watches.add(read);
      return () => watches.delete(read);
    },
  };
  let streams = 0;
  const log = createLogger("info", { write: (line) => void (streams += Number(line.includes("connected to hub"))) });
  const fleet = new Scope(log, systemClock, meter);
  atEnd(() => fleet.close());
  const hubCaFile = await plane.writeFile(await publishedCa(plane));

  const nodes = Array.from({ length: size }, (_, at) => `node-${at + 1}`);
  const works = nodes.map(newWork);
  let started = 0;
  await inLanes(works, async (work) => {
    const node = work.metadata.namespace;
    await plane.createNode(node);
    await plane.client.create(namespaces, { metadata: { name: node, labels: { [labels.workNamespace]: "true" } } });
    await plane.client.create(manifestWorks, work);
    const options = {
      nodeName: node,
      agentId: node,
      kubeconfig: await plane.kubeconfigFor(await plane.issueToken({ node })),
      hubAddress,
      hubCaFile,
      hubTokenFile: await plane.writeFile(await plane.issueToken({ node, audience: tokenAudience })),
      evictionGracePeriodMs: 3_600_000,
      rawFeedbackJson: false,
    };
    const scope = fleet.child();
    const link = new HubLink(scope);
    const client = openApiClient(scope, options.kubeconfig, link);
    startWorks({ scope, client, link, nodeName: node, agentId: node }, options);
    stayConnected(scope, link, options, client);
    await eventually(
      async () => {
        const { status } = await plane.client.get(manifestWorks, work.metadata);
        assert.ok(isTrue(status?.conditions, "Applied"), JSON.stringify(status));
      },
      { pauseMs: 500 },
    );
    if (++started % 100 === 0) progress(`${started} of ${size} agents have applied their work`);
  });

  return {
    works,
    watches: () => watches.size,
    brokenWatches: () => [...watches].filter((read) => [...read()][0][0] === 1).length,
    /** How many the agents have opened so far. */
    streams: () => streams,
  };
}
