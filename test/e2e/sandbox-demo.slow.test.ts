import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { nodeRollouts } from "../../api/resources.ts";
import { loopDevicesUnder } from "../../cli/sandbox/loop-devices.ts";
import { run } from "../../cli/sandbox/run.ts";
import { claims } from "../../kube/volume-kinds.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { testPrograms } from "../support/control-plane.ts";
import { needsRoot } from "../support/needs-root.ts";
import { nodeward, sandboxDirectory, upSandbox } from "../support/sandbox.ts";
import { eventually } from "../support/wait.ts";

async function problemsIn({ dir }) {
  const { stdout } = await nodeward(["status", "--dir", dir, "-o", "json"]);
  return JSON.parse(stdout).problems.map(({ object }) => object);
}

async function assertProblems(sandbox, expected: string[]) {
  await eventually(async () => {
    const found = await problemsIn(sandbox);
    assert.deepEqual(
      expected.filter((each) => !found.includes(each)),
      [],
    );
  });
}

const withoutStorage = ["node/node-4", "node/node-5", "rollout/log-shipper"];

describe("nodeward sandbox up --demo", () => {
  describe("with LVM", () => {
    needsRoot();

    it("has real volumes and real problems, which can be mended, and down removes it all", async () => {
      const sandbox = await upSandbox(["--demo"]);
      const { dir, client, command, nodes } = sandbox;
      const env = { ...process.env, LVM_SYSTEM_DIR: nodes[0].lvmSystemDir };
      const sizes = await run("lvm", ["lvs", "--noheadings", "-o", "lv_size", "-O", "lv_size", "-S", "lv_name=~^pvc"], {
        env,
      });
      assert.deepEqual(sizes.trim().split(/\s+/), ["8.00g", "40.00g"]);
      const unbound = (await client.list(claims)).items.filter(({ status }) => status.phase !== "Bound");
      assert.deepEqual(
        unbound.map(({ metadata }) => metadata.name),
        ["data-clickhouse-0"],
      );
      await assertProblems(sandbox, [
        ...withoutStorage,
        "claim/analytics/data-clickhouse-0",
        "claim/monitoring/data-prometheus-0",
      ]);

      await command("start", "node-5");
      await nodeward(["rollout", "promote", "postgres-tuning", "--dir", dir]);
      await eventually(async () => {
        assert.ok(!(await problemsIn(sandbox)).includes("node/node-5"));
        assert.equal((await client.get(nodeRollouts, { name: "postgres-tuning" })).status.counts.succeeded, 3);
      });

      await command("down");
      assert.deepEqual([existsSync(dir), await loopDevicesUnder(dir)], [false, []]);
    });
  });

  it("has all but the claims where there is no LVM", async () => {
    const PATH = await scratchDirectory();
    for (const [name, path] of Object.entries(await testPrograms())) await symlink(path, join(PATH, name));
    const sandbox = await upSandbox(["--demo"], { env: { PATH } });
    assert.match(sandbox.output, /Storage is off/);
    assert.deepEqual((await sandbox.client.list(claims)).items, []);
    await assertProblems(sandbox, withoutStorage);
    await sandbox.command("down");
  });

  it("refuses too few nodes before it makes anything", async () => {
    const dir = await sandboxDirectory();
    const { code, stderr } = await nodeward(["sandbox", "up", "--demo", "--nodes", "3", "--dir", dir]);
    assert.match(stderr, /--demo needs at least 6 nodes/);
    assert.deepEqual([code, existsSync(dir)], [1, false]);
  });
});
