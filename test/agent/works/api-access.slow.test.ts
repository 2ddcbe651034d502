import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { nodeAgents } from "../../../api/resources.ts";
import { resolveConnection } from "../../../cli/connection.ts";
import { checkContext } from "../../../cli/doctor/check.ts";
import { checks } from "../../../cli/doctor/doctor.ts";
import { readFleet } from "../../../cli/status/fleet.ts";
import { withHub } from "../../../cli/status/status-client.ts";
import { parseTarget } from "../../../cli/why/target.ts";
import { explain } from "../../../cli/why/why.ts";
import { problemsOf } from "../../../diagnosis/problems.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { systemNamespace } from "../../support/control-plane.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { configured, worksLab } from "../../support/works.ts";

const healthy = "nodeward.dev/Healthy";

describe("an agent that loses the API server while its stream is up", () => {
  const clock = skippingClock();
  let proxy;
  const lab = worksLab({
    async agent(plane) {
      proxy = await startApiProxy(plane);
      return { clock, apiServer: proxy.server };
    },
  });
  afterEach(() => {
    proxy.fault = undefined;
  });
  after(() => proxy.stop());

  const badToken = ({ incoming }) => void Object.assign(incoming.headers, { authorization: "Bearer expired" });
  const forbidding = (isHit) => (call) => {
    if (isHit(call)) call.incoming.headers.authorization = `Bearer ${tokenWithoutRights}`;
  };
  const ofConfigMaps = ({ url }) => url.pathname.includes("configmaps");
  let tokenWithoutRights;
  before(async () => {
    await lab.plane.createAccount("without-rights");
    tokenWithoutRights = await lab.plane.issueToken({ account: "without-rights" });
  });

  /** Each case has its fault, the cause that the work gives, and the node's reason if the whole agent is hit. */
  const cases = {
    "401": [badToken, /answers 401/, "Unauthorized"],
    "401 from its start": [badToken, /answers 401/, "Unauthorized"],
    "403": [forbidding(() => true), /answers 403.*appliedmanifestworks/, "Forbidden"],
    "no answer": [({ response }) => Boolean(response.destroy()), /cannot be reached/, "Unreachable"],
    "403 for one kind": [forbidding(ofConfigMaps), /cannot be seen.*cannot list resource "configmaps"/],
    "a watch that keeps failing": [
      forbidding((call) => call.isWatch && ofConfigMaps(call)),
      /cannot be seen.*cannot watch resource "configmaps"/,
    ],
  };

  const nodeCondition = async () =>
    findCondition(
      (await lab.plane.client.get(nodeAgents, { name: lab.agent.node })).status.conditions,
      "ApiAccessible",
    );

  /** A watch that is in flight for a second counts as accepted, though it is about to be refused. */
  function skipWhileIdle() {
    if (proxy.calls.every(({ response }) => response.headersSent || response.destroyed)) clock.skip(1000);
  }

  /** What status, why and doctor find of the work and its node. */
  async function findings({ namespace, name }) {
    const { kubeconfig, caFile: hubCaFile, client } = lab.plane;
    const connection = await resolveConnection({ kubeconfig, hubAddress: lab.hub.address, hubCaFile }, {});
    const fleet = await withHub(await connection.hub(), (hub) => readFleet(hub, ""));
    const site = checkContext(client, connection, systemNamespace, Date.now());
    const verdicts = [...(await checks.Agents(site)), ...(await checks.Works(site))];
    return {
      status: problemsOf(fleet, Date.now()).filter(({ node }) => node === lab.agent.node),
      why: (await explain(connection, parseTarget(`work/${namespace}/${name}`))).causes,
      doctor: verdicts.filter(({ message }) => message.includes(`work ${namespace}/`) || message.includes("follow")),
    };
  }

  for (const [title, [fault, cause, nodeReason]] of Object.entries(cases)) {
    it(`has its works Unknown after ${title}, for status, why and doctor too, until access returns`, async () => {
      const manifest = lab.objects.configMap();
      const conditionRules = [{ type: "CEL", condition: "Filled", celExpressions: ["has(object.data)"] }];
      const work = await lab.apply([manifest], configured(manifest, { conditionRules }));
      await work.reaches(healthy, "True");
      proxy.fault = fault;
      if (title.includes("start")) await lab.agent.restart();
      else proxy.cutConnections();
      await lab.objects.delete(manifest);

      await eventually(async () => {
        skipWhileIdle();
        const { conditions, resourceStatus } = (await work.get()).status;
        assert.match(findCondition(conditions, healthy).message, cause);
        for (const type of [healthy, "Available", "Filled"])
          assert.equal(findCondition(conditions, type).status, "Unknown");
        assert.equal(findCondition(resourceStatus.manifests[0].conditions, "Available").status, "Unknown");
      });
      await eventually(async () => {
        skipWhileIdle();
        assert.equal((await nodeCondition())?.reason, nodeReason);
        const { status, why, doctor } = await findings(work);
        assert.deepEqual(
          status.map(({ kind }) => kind),
          nodeReason ? ["node", "work"] : ["work"],
        );
        assert.match(JSON.stringify([status[0].message, why[0].message]), /(40[13]|reached|forbidden).*\1/);
        if (nodeReason) assert.equal(why[0].reason, nodeReason);
        assert.deepEqual(
          doctor.map(({ result }) => result),
          nodeReason ? ["failed", "failed"] : ["failed"],
        );
      });

      proxy.fault = undefined;
      await eventually(async () => {
        clock.skip(3000);
        assert.equal(findCondition((await work.get()).status.conditions, healthy).status, "True");
        assert.ok(await lab.objects.read(manifest));
      });
      await work.reaches("Filled", "True");
      await eventually(async () => assert.deepEqual(await findings(work), { status: [], why: [], doctor: [] }));
      await work.remove();
    });
  }
});
