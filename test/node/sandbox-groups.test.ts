import assert from "node:assert/strict";
import { join } from "node:path";
import { build } from "esbuild";
import { bootGuest, checkout } from "./support/guest.ts";

const script = `
  import { removeSandbox, claimDirectory } from "./cli/sandbox/directory.ts";
  import { createLoopGroup } from "./cli/sandbox/loop-group.ts";
  const [action, dir] = process.argv.slice(2);
  if (action === "down") removeSandbox(dir);
  else claimDirectory(dir)
    .then(() => createLoopGroup({ dir: dir + "/nodes/node-1", name: "data", env: process.env }))
    .then((group) => console.log(JSON.stringify(group)));
`;

describe("a sandbox's volume group on a kernel with device-mapper", () => {
  it("has active volumes, and down removes them with their mounts and the loop device", async () => {
    const guest = await bootGuest({ udev: true });
    const outfile = join(guest.sharedDir, "groups.cjs");
    await build({ stdin: { contents: script, resolveDir: checkout }, bundle: true, platform: "node", outfile });
    const sandbox = (action: string) => guest.run([process.execPath, outfile, action, "/run/sandbox"]);

    await guest.run("modprobe loop");
    const { vgName, lvmSystemDir } = JSON.parse(await sandbox("up"));
    await guest.run(
      `lvcreate -L 16m -n thick ${vgName}
       lvcreate -L 16m -T ${vgName}/pool -V 16m -n thin
       for volume in thick thin; do
         mkfs.ext4 -q /dev/${vgName}/$volume
         mkdir /run/$volume
         mount /dev/${vgName}/$volume /run/$volume
       done`,
      { env: { LVM_SYSTEM_DIR: lvmSystemDir } },
    );

    await sandbox("down");
    assert.equal(await guest.run("losetup --list; dmsetup ls"), "No devices found");
    assert.doesNotMatch(await guest.run("cat /proc/mounts"), /\/run\/(thick|thin)/);
    assert.equal((await guest.exec(["test", "-e", "/run/sandbox"])).code, 1);
    await guest.stop();
  });
});
