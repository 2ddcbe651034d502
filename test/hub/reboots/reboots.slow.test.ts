import assert from "node:assert/strict";
import { Command } from "commander";
import { findCondition } from "../../../api/conditions.ts";
import { phaseOf } from "../../../api/maintenance.ts";
import { rebootRecordOn, rebootRequestName } from "../../../api/maintenance-reboots.ts";
import { nodeAgents, nodeMaintenances } from "../../../api/resources.ts";
import { addAgentCommand } from "../../../cli/agent-command.ts";
import { nodes } from "../../../kube/nodes.ts";
import { systemNamespace } from "../../support/control-plane.ts";
import { runAgent } from "../../support/rig.ts";
import { startNodeward } from "../../support/sandbox.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";
import { usePolicies } from "../maintenance/policy-handles.ts";
import { useRig } from "../maintenance/rig.ts";
import { windowAround } from "../maintenance/wall-clock.ts";
import { standInMachine } from "./machine.ts";

const reboot = { whenFileExists: "/var/run/reboot-required", timeout: "2m" };

describe("reboots", () => {
  const rig = useRig();
  const policies = usePolicies(rig);
  const agentClock = skippingClock();
  const agents = [];
  const keyOf = ({ name }) => ({ namespace: systemNamespace, name: rebootRequestName(name) });
  const requestOf = (machine) => rig.client.get(nodeMaintenances, keyOf(machine));
  const recordOf = async ({ name }) => rebootRecordOn(await rig.client.get(nodes, { name }));
  const isOver = (machine) =>
    eventually(async () =>
      assert.deepEqual([await requestOf(machine), await recordOf(machine)], [undefined, undefined]),
    );
  const says = (machine, type, reason, message = /./) =>
    eventually(async () => {
      const said = findCondition((await requestOf(machine))?.status?.conditions, type);
      assert.equal(said?.reason, reason, said?.message);
      assert.match(said.message, message);
    });

  async function startMachine(command?: string) {
    const agent = await runAgent(rig.plane, rig.hub, { nodeName: await rig.node(), clock: agentClock });
    agents.push(agent);
    return standInMachine(rig.plane, agent, command);
  }

  async function touch(machine, path?: string) {
    await machine.touch(path);
    agentClock.skip(5000);
  }

  function nodeward(...args) {
    const { kubeconfig, caFile, dir } = rig.plane;
    const env = {
      NODEWARD_KUBECONFIG: kubeconfig,
      NODEWARD_HUB_ADDRESS: rig.hub.address,
      NODEWARD_HUB_CA_FILE: caFile,
    };
    return startNodeward(["maintenance", ...args], env, { home: dir });
  }

  afterEach(async () => {
    for (const agent of agents.splice(0)) {
      await agent.stop();
      await rig.client.delete(nodes, { name: agent.node });
      await rig.client.delete(nodeMaintenances, keyOf({ name: agent.node }));
      await eventually(async () => assert.equal(await requestOf({ name: agent.node }), undefined));
      await rig.client.delete(nodeAgents, { name: agent.node });
    }
  });

  it("follow a file: drain, one order, the kubelet's word, the pinned pod's return, and then the next node", async () => {
    const [first, second] = await Promise.all([startMachine(), startMachine()]);
    const volume = await rig.volumeOn(first.name);
    const database = await rig.pod(first.name, { spec: volume });
    await policies.create("patch", { reboot });
    await policies.says("patch", "RebootsProgressing", "NoneNeeded");
    await touch(first);
    await rig.evicted(database);
    await touch(second);
    await says(second, "Ready", "Pending", /allows 1 at a time/);
    assert.equal(await first.reboots(), 0);
    await rig.reap(database);
    await first.isTold();

    await rig.hub.restart();
    await says(first, "nodeward.dev/Rebooted", "Rebooting", /its boot ID has not changed/);
    const kubeletReports = await first.startAgent();
    await says(first, "nodeward.dev/Rebooted", "Rebooting", /its kubelet is not yet Ready/);
    assert.equal(await rig.isCordoned(first.name), true);
    await kubeletReports();
    await eventually(async () => assert.equal(await requestOf(first), undefined));
    await says(second, "Ready", "Pending", new RegExp(`have yet to come back after the reboot of ${first.name}`));
    assert.deepEqual([await rig.isCordoned(first.name), await second.reboots()], [false, 0]);
    await rig.pod(first.name, { spec: volume });
    await second.isTold();
    await second.boot();
    await isOver(second);
    await policies.says("patch", "RebootsProgressing", "NoneNeeded");
    assert.equal(await first.reboots(), 1);
  });

  it("do not loop on a file that survives or that the boot makes anew, until it is touched", async () => {
    const machine = await startMachine();
    await policies.create("patch", { reboot: { whenFileExists: "/var/needs-reboot" } });
    await touch(machine, "var/needs-reboot");
    await machine.isTold();
    await machine.agent.stop();
    await machine.touch("var/needs-reboot");
    await machine.boot();
    await isOver(machine);
    await rig.hub.restart();
    await policies.edit("patch", { reboot: { timeout: "5m" } });
    await policies.says("patch", "RebootsProgressing", "FileSurvived", new RegExp(machine.name));
    assert.deepEqual([await requestOf(machine), await machine.reboots()], [undefined, 1]);
    await touch(machine, "var/needs-reboot");
    await machine.isTold(2);
  });

  it("stop while a node has not returned, whatever room the budget has, and go on when it does", () =>
    rig.withMetrics(async (scrape) => {
      const counts = (...expected) =>
        eventually(async () => {
          const samples = (await scrape()).match(/(?<=^nodeward_hub_)(reboots|maintenance_policies).* [1-9]$/gm);
          assert.deepEqual(samples?.sort(), ['maintenance_policies{state="Open"} 1', ...expected]);
        });
      const [lost, next] = await Promise.all([startMachine(), startMachine()]);
      await rig.configure({ maxParallelOperations: 2 });
      await policies.create("patch", { reboot });
      await touch(lost);
      await lost.isTold();
      await lost.agent.stop();
      rig.skip(121_000);
      await says(lost, "RequestorFailed", "RebootFailed", /was not back by .*: its agent has not answered/);
      await touch(next);
      await says(next, "Ready", "Pending", new RegExp(`reboots have stopped, as node ${lost.name} has not returned`));
      await policies.says("patch", "RebootsProgressing", "Stopped");
      assert.deepEqual([await rig.isCordoned(lost.name), await rig.isCordoned(next.name)], [true, false]);
      await counts('reboots{state="Overdue"} 1', 'reboots{state="Queued"} 1');
      await lost.boot();
      await isOver(lost);
      await next.isTold();
      await counts("reboots_total 1", 'reboots{state="UnderWay"} 1');
    }));

  it("wait for the window, and are called off when the file or the policy goes", async () => {
    const machine = await startMachine();
    await policies.create("patch", { reboot, windows: [windowAround(rig.clock.now(), 60, 120)] });
    await touch(machine);
    await says(machine, "Ready", "Pending", /no window open/);
    await machine.untouch();
    agentClock.skip(5000);
    await isOver(machine);
    await touch(machine);
    await says(machine, "Ready", "Pending");
    await policies.edit("patch", { reboot: null });
    await isOver(machine);
    assert.equal(await machine.reboots(), 0);
  });

  it("are done by hand with no policy, but not for a request in another namespace", async () => {
    const machine = await startMachine();
    await touch(machine);
    await rig.request(machine.name, { requestorID: "reboot.nodeward.dev" });
    await rig.reaches(machine.name, "Pending", /only in namespace nodeward-system/);
    assert.equal(await machine.reboots(), 0);
    const command = await nodeward("reboot", machine.name, "--reason", "firmware", "--wait");
    await machine.isTold();
    await machine.boot();
    const { code, stdout, stderr } = await command.ended;
    assert.equal(code, 0, stderr);
    assert.match(stdout, /Rebooting: the node was told at .*has rebooted, and has been given back/s);
    await isOver(machine);
  });

  it("name a command that fails, and keep the node until the request is forced to end", async () => {
    const machine = await startMachine("echo no bus >&2; exit 1");
    const { stdout } = await (await nodeward("reboot", machine.name, "-o", "json")).ended;
    assert.equal(JSON.parse(stdout).node, machine.name);
    await says(machine, "nodeward.dev/Rebooted", "Rebooting", /the command failed: .*no bus/);
    await rig.client.delete(nodeMaintenances, keyOf(machine));
    await says(machine, "nodeward.dev/Released", "NodeUnhealthy", /to reboot, and has not come back/);
    assert.equal(phaseOf(await requestOf(machine)), "Ready");
    assert.equal((await (await nodeward("finish", machine.name, "--force")).ended).code, 0);
    await isOver(machine);
  });

  it("drain no node whose agent lacks the means, which no default and no variable gives it", async () => {
    const machine = await startMachine();
    await machine.agent.restart({ ...machine.options, rebootCommand: undefined });
    await policies.create("patch", { reboot });
    await touch(machine);
    await policies.says("patch", "RebootsProgressing", "CannotReboot", /has no means to reboot/);
    const { code, stderr } = await (await nodeward("reboot", machine.name)).ended;
    assert.match(stderr, /has no means to reboot/);
    assert.deepEqual([code, await requestOf(machine), await rig.isCordoned(machine.name)], [1, undefined, false]);

    const program = new Command();
    addAgentCommand(program);
    const { envVar, defaultValue } = program.commands[0].options.find(({ long }) => long === "--reboot-command");
    assert.deepEqual([envVar, defaultValue], [undefined, undefined]);
  });
});
