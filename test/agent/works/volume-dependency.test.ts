import assert from "node:assert/strict";
import { uniqueName } from "../../support/control-plane.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { startStorageNode, storageObjects, thick } from "../../support/storage-rig.ts";
import { worksLab } from "../../support/works.ts";

describe("a work that depends on a volume", () => {
  needsRoot();
  const lab = worksLab();
  let node;
  after(() => node?.stop());

  it("waits until the volume is Ready on the work's own node", async () => {
    node = await startStorageNode(lab.plane, lab.hub);
    const [volume, manifest] = [uniqueName("data"), lab.objects.configMap()];
    const metadata = { annotations: { "nodeward.dev/depends-on": `llv/${volume}` } };
    const here = await lab.work(undefined, node.agent).create([manifest], {}, metadata);
    const elsewhere = await lab.work().create([lab.objects.configMap()], {}, metadata);
    await here.reaches("nodeward.dev/Delivered", "False", /llv\/data.*does not exist/);
    assert.equal(await lab.objects.read(manifest), undefined);
    await storageObjects(lab.plane.client).volumes.create(volume, thick(node.group.name, volume, "8Mi"));
    await here.applied();
    await elsewhere.reaches("nodeward.dev/Delivered", "False", /is not on node/);
  });
});
