import assert from "node:assert/strict";
import { cp, mkdtemp, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { csiDriverName, topologyKey } from "../../../api/csi-names.ts";
import { nodeMaintenances, nodePools } from "../../../api/resources.ts";
import { storageClasses } from "../../../kube/volume-kinds.ts";
import { eventually } from "../../support/wait.ts";
import { actions, deleteOther, storageClass, weightedActions } from "./actions.ts";
import { audit } from "./audit.ts";
import { diceFor } from "./dice.ts";
import { deleteKept, disasters, prepare, recover } from "./disasters.ts";
import { disturbances, kills, outage } from "./faults.ts";
import { Model, spareNode } from "./model.ts";
import { raiseStage } from "./stage.ts";
import { Witness } from "./witness.ts";

export type FaultRun = Awaited<ReturnType<typeof startFaultRun>>;

/** The seed fixes the choices. It cannot fix how they interleave with the programs' own steps. */
export async function startFaultRun(seed: number) {
  const stage = await raiseStage();
  const [dice, model] = [diceFor(seed), new Model()];
  const witness = new Witness(stage, model);
  await witness.start();
  const values = stage.nodes.map(({ name }) => name).filter((name) => name !== spareNode);
  await stage.client.create(storageClasses, {
    metadata: { name: storageClass },
    provisioner: csiDriverName,
    allowVolumeExpansion: true,
    allowedTopologies: [{ matchLabelExpressions: [{ key: topologyKey, values }] }],
  });
  let steps: string[] = [];

  function take(among, name: string) {
    steps.push(`${new Date().toISOString()} ${name}`);
    return among[name](stage, dice, model);
  }

  /** Each fault is used before any is used again, and lasts for a few steps. */
  async function play(count: number, faults) {
    const endings = new Map<number, () => unknown>();
    const disasterAt = new Map(
      Object.keys(disasters).map((name, at, all) => [
        at + all.length * dice.below(Math.floor(count / all.length)),
        name,
      ]),
    );
    let unused = new Set<string>();
    async function strike(step: number) {
      if (unused.size === 0) unused = new Set(Object.keys(faults));
      const name = dice.pick(unused);
      unused.delete(name);
      let endsAt = step + 2 + dice.below(12);
      while (endings.has(endsAt)) endsAt++;
      endings.set(endsAt, await take(faults, name));
    }
    for (let step = 0; step < count || endings.size > 0; step++) {
      await endings.get(step)?.();
      endings.delete(step);
      if (disasterAt.has(step)) await take(disasters, disasterAt.get(step));
      await (step < count && step % 6 === 5 ? strike(step) : take(actions, dice.pick(weightedActions)));
      // The user's pace, so that the next step meets the programs at any point of their work.
      await sleep(dice.below(150));
    }
  }

  /** Gives the breaches that were seen, and those that remain when the time is up. */
  async function verdict(timeoutMs: number) {
    let lasting = [];
    await eventually(
      async () => {
        lasting = await audit(stage, model, witness);
        assert.ok(lasting.length === 0 || witness.breaches.length > 0);
      },
      { timeoutMs, pauseMs: 1000 },
    ).catch((error) => assert.notEqual(lasting.length, 0, error));
    await witness.finishChecks();
    return [...witness.breaches.splice(0), ...lasting];
  }

  async function settle() {
    const breaches = await verdict(120_000);
    assert.equal(breaches.length, 0, breaches.map((parts) => parts.join(": ")).join("\n"));
  }

  return {
    stage,
    model,
    verdict,
    /** Plays some steps, ends all faults, and checks the laws. */
    async round({ count = 70, killing = true } = {}) {
      steps = [];
      try {
        await prepare(stage, model);
        await settle();
        await play(count, { ...disturbances, ...(killing && { ...kills, ...outage }) });
        // Requests would hold the one slot for good.
        for (const name of model.others.nodemaintenances) await deleteOther(stage, model, nodeMaintenances, name);
        // These may have taken members from the rollouts' pools.
        for (const name of model.others.nodepools) await deleteOther(stage, model, nodePools, name);
        for (const name of stage.members) stage.daemon(name).assertRunning();
        await recover(stage, model);
        await settle();
        await deleteKept(stage, model);
      } catch (cause) {
        const logs = await mkdtemp(join(tmpdir(), "nodeward-fault-logs-"));
        await cp(join(stage.dir, "logs"), logs, { recursive: true });
        await writeFile(join(logs, "steps.log"), `${steps.join("\n")}\n`);
        throw new Error(`TEST_SEED=${seed} failed, and its steps and logs are in ${logs}:\n${cause.message}`, {
          cause,
        });
      }
      Object.assign(model, { hasRetired: false, hasRegrouped: false, creationMayFail: false });
      stage.api.calls.splice(0, Infinity, ...stage.api.calls.filter(({ response }) => !response.closed));
    },
  };
}
