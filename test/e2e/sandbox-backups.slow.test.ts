import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { isTrue } from "../../api/conditions.ts";
import { backupStores } from "../../api/resources.ts";
import { listens } from "../../cli/sandbox/ports.ts";
import { run } from "../../cli/sandbox/run.ts";
import { upSandbox } from "../support/sandbox.ts";

describe("nodeward sandbox up --backups", () => {
  it("has a Ready store, whose bucket takes only the keys in sandbox.json, and down removes it", async () => {
    const { dir, store, client, command } = await upSandbox(["--nodes=1", "--backups"]);
    assert.ok(isTrue((await client.get(backupStores, { name: store.name })).status.conditions, "Ready"));

    const init = (AWS_SECRET_ACCESS_KEY: string) =>
      run(join(dir, "bin/restic"), ["--no-cache", `--repo=s3:${store.endpoint}/${store.bucket}/mine`, "init"], {
        env: { AWS_ACCESS_KEY_ID: store.accessKeyId, AWS_SECRET_ACCESS_KEY, RESTIC_PASSWORD: "mine" },
      });
    assert.equal((await fetch(`${store.endpoint}/${store.bucket}`)).status, 403);
    assert.match(await init(store.secretAccessKey), /created restic repository/);

    await command("down");
    assert.deepEqual([existsSync(dir), await listens(Number(new URL(store.endpoint).port))], [false, false]);
  });
});
