import assert from "node:assert/strict";
import { Command } from "commander";
import { addAgentCommand } from "../../cli/agent-command.ts";
import { addHubCommand } from "../../cli/hub-command.ts";
import { renderChart } from "../../scripts/chart.ts";

/** What the programs' own parsers make of each container's arguments, once the kubelet has put in its variables. */
async function parsedFlags(...values: string[]) {
  const objects = await renderChart(...values.flatMap((value) => ["--set", value]));
  const variables = { NODE_NAME: "node-1", POD_NAME: "hub-1", POD_IP: "10.0.0.1" };
  const parsed = { hub: undefined, agent: undefined };
  for (const { spec } of objects.filter(({ kind }) => kind === "Deployment" || kind === "DaemonSet")) {
    const { args, env } = spec.template.spec.containers[0];
    const expand = (whole, name) => (env.some((each) => each.name === name) ? variables[name] : whole);
    const program = new Command().exitOverride();
    addHubCommand(program);
    addAgentCommand(program);
    for (const command of program.commands) command.action((flags) => void (parsed[command.name()] = flags));
    await program.parseAsync(
      args.map((arg) => arg.replace(/\$\((\w+)\)/g, expand)),
      { from: "user" },
    );
  }
  return parsed;
}

describe("the flags that the chart passes", () => {
  it("are understood by both programs", async () => {
    const { hub, agent } = await parsedFlags();
    assert.deepEqual([hub.leaderElect, hub.advertiseAddress, hub.podName], [true, "10.0.0.1", "hub-1"]);
    assert.equal(agent.hubAddress, "nodeward-hub.nodeward-system.svc:8443");
    assert.equal(agent.kubeletDirectory, "/var/lib/kubelet");
    assert.deepEqual([agent.moveHost, agent.movePort], ["10.0.0.1", 9743]);
  });

  it("let an agent reboot where storage makes it privileged, or where that is asked for", async () => {
    const commandWith = async (...values: string[]) => (await parsedFlags(...values)).agent.rebootCommand?.slice(3);
    const commands = await Promise.all([
      commandWith(),
      commandWith("agent.reboot.enabled=false"),
      commandWith("storage.controllers=false"),
      commandWith("storage.controllers=false", "agent.reboot.enabled=true", "agent.reboot.command={reboot}"),
    ]);
    assert.deepEqual(commands, [["systemctl", "reboot"], undefined, undefined, ["reboot"]]);
  });

  it("put the address that agents dial into the hub's certificate", async () => {
    const { hub } = await parsedFlags("agent.hubAddress=[fd00::1]:30443", "hub.tls.names={hub.example.com}");
    assert.deepEqual(hub.tlsName, ["hub.example.com", "fd00::1"]);
  });

  it("carry a given certificate, a hub id, IPv6 and eviction turned off", async () => {
    const values = ["hub.tls.secretName=own", "hub.id=a: b", "listenHost=[::]", "agent.evictionGracePeriod=false"];
    const { hub, agent } = await parsedFlags(...values);
    assert.deepEqual([hub.tlsCaFile, hub.hubId, hub.listen], ["/run/nodeward/tls/ca.crt", "a: b", "[::]:8443"]);
    assert.equal(agent.evictionGracePeriod, Number.POSITIVE_INFINITY);
  });
});
