import { diceFor } from "../faults/support/dice.ts";
import { sharedControlPlane } from "../support/control-plane.ts";
import { runHub } from "../support/rig.ts";
import { seed } from "../support/seed.ts";
import { agentPorts } from "./support/agent.ts";
import { bootGuest } from "./support/guest.ts";
import { startStorageFaults } from "./support/storage-faults.ts";

// The seed fixes the choices. It cannot fix how far LVM has come when the fault strikes.
describe(`volumes and snapshots on a real kernel, with TEST_SEED=${seed}`, function () {
  this.bail(true);
  let hub, guest, run;

  before(async () => {
    const plane = await sharedControlPlane();
    hub = await runHub(plane);
    guest = await bootGuest({ disks: [{ serial: "data" }], ports: agentPorts(plane, hub) });
    run = await startStorageFaults(plane, hub, guest, diceFor(seed));
    guest.logs.set("the steps", () => run.steps.join("\n"));
    await run.prepare();
  });
  after(() => Promise.all([guest?.stop(), hub?.stop()]));

  it("keep the laws through a power cut", () => run.round("powerCut"));
  it("keep them through a kill of the agent and its LVM", () => run.round("kill"));
  it("give back what each snapshot was taken of", () => run.restoreSnapshots());
});
