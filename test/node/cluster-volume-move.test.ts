import assert from "node:assert/strict";
import { nodeAgents, volumeMoves } from "../../api/resources.ts";
import { appNamespace, named, sharedInstallation } from "./support/installation.ts";
import { claim, claimSpec, statefulSet } from "./support/workloads.ts";

/** Appends each number to a filesystem and to a raw device, syncs both, and only then prints it. */
const script = `
  touch /data/records; n=$(wc -l < /data/records)
  while :; do
    n=$((n + 1))
    printf '%015d\\n' $n | dd of=/dev/raw bs=16 seek=$((n - 1)) conv=notrunc,fsync 2>/dev/null
    printf '%015d\\n' $n >> /data/records; sync /data/records
    echo "acknowledged $n"; sleep 1
  done`;

describe("a database that is moved between two nodes", function () {
  this.bail(true).timeout(1_800_000);
  const pod = named("v1", "Pod", "ledger-0", appNamespace);
  const names = ["data-ledger-0", "raw-ledger-0"];
  let lab, uids, first, second;

  before(async function () {
    lab = await sharedInstallation(this);
    const container = {
      volumeMounts: [{ name: "data", mountPath: "/data" }],
      volumeDevices: [{ name: "raw", devicePath: "/dev/raw" }],
    };
    const spec = { securityContext: { runAsUser: 0 } };
    await lab.create(
      statefulSet("ledger", { script, container, spec }, [
        { metadata: { name: "data" }, spec: claimSpec("thin", "32Mi") },
        { metadata: { name: "raw" }, spec: claimSpec("thick", "4Mi", { volumeMode: "Block" }) },
      ]),
    );
    const { nodeName } = (await lab.until(pod, ({ phase }) => phase === "Running")).spec;
    [first, second] = [lab.node(nodeName), lab.nodes.find(({ name }) => name !== nodeName)];
    uids = await uidsOfClaims();
  });

  const uidsOfClaims = () => Promise.all(names.map(async (name) => (await lab.get(claim(name))).metadata.uid));
  const volumesOn = async (node) => Object.keys(await node.volumes()).filter((name) => name.startsWith("pvc-"));
  const numbersIn = (log: string) => [...log.matchAll(/^acknowledged (\d+)$/gm)].map(([, number]) => Number(number));
  const logs = (...flags: string[]) => lab.kubectl("logs", "--namespace", appNamespace, "ledger-0", ...flags);

  /** Follows the pod's log to its end, so that it has the very last record that the old node acknowledged. */
  async function survives(action: () => Promise<string>, to, from) {
    await lab.patiently(async () => assert.ok(numbersIn(await logs()).length >= 2));
    const [log, output] = await Promise.all([logs("--follow"), action()]);
    const last = numbersIn(log).at(-1);
    await lab.until(pod, ({ phase }, live) => phase === "Running" && live.spec.nodeName === to.name);
    const next = await lab.patiently(async () => numbersIn(await logs())[0] ?? assert.fail("it has not written yet"));
    assert.ok(next > last, `it went on at ${next}, after ${last} was acknowledged`);
    const expected = Array.from({ length: next }, (_, at) => at + 1);
    for (const file of ["/data/records", "/dev/raw"]) {
      const records = await lab.exec(pod, "head", "-c", String(16 * next), file);
      assert.deepEqual(records.trim().split("\n").map(Number), expected, file);
    }
    assert.deepEqual(await uidsOfClaims(), uids);
    await lab.patiently(async () => assert.deepEqual(await volumesOn(from), []));
    assert.equal((await volumesOn(to)).length, names.length);
    return output;
  }

  const move = (...flags: string[]) =>
    lab.nodeward("volume", "move", `${appNamespace}/${names[0]}`, "--wait", ...flags);

  it("loses no acknowledged record on the way to the other node", async () => {
    assert.match(await survives(() => move(), second, first), /Moved: .* after a stop of/);
  });

  it("loses none on the way back", () => survives(() => move("--to", first.name), first, second));

  it("loses none when its node is retired with Move", async () => {
    const retire = () => lab.nodeward("retire", first.name, "--volume-policy", "Move", "--yes", "--wait");
    await survives(retire, second, first);
    const { status } = await lab.plane.client.get(nodeAgents, { name: first.name });
    assert.deepEqual([status.observedState, status.leftovers.map(({ kind }) => kind)], ["Deleted", ["VolumeGroup"]]);
    const { items } = await lab.plane.client.list(volumeMoves, { namespace: appNamespace });
    assert.deepEqual(
      items.map((each) => each.status.phase),
      ["Succeeded", "Succeeded", "Succeeded"],
    );
  });
});
