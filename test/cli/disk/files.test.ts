import assert from "node:assert/strict";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { stringify } from "yaml";
import { blockDevices } from "../../../api/resources.ts";
import { selectionsIn } from "../../../cli/disk/plan.ts";
import { readManifests } from "../../../cli/manifest-files.ts";
import { nodes } from "../../../kube/nodes.ts";
import { scratchDirectory } from "../../support/clean-up.ts";
import { sharedControlPlane, uniqueName } from "../../support/control-plane.ts";
import { nodeward } from "../../support/sandbox.ts";

const group = (
  name: string,
  blockDeviceSelector: object = { matchLabels: { since: "2024-01-02" } },
  nodeName = "a",
) => ({
  apiVersion: "storage.deckhouse.io/v1alpha1",
  kind: "LVMVolumeGroup",
  metadata: { name },
  spec: { type: "Local", local: { nodeName }, actualVGNameOnTheNode: name, blockDeviceSelector },
});

describe("the files of nodeward disk plan", () => {
  let dir;
  const [one, two] = [group("one"), group("two")];
  const stream = `---\n${stringify(one)}---\n# nothing\n---\n${stringify(two)}`;
  async function saved(content: string | Buffer, name = uniqueName("file")) {
    await writeFile(join(dir, name), content);
    return join(dir, name);
  }
  const selectionsOf = async (...files: string[]) => selectionsIn(undefined, await readManifests(files));
  before(async () => {
    dir = await scratchDirectory();
  });

  it("mean the same in each form that kubectl takes", async () => {
    const utf16 = Buffer.from(`\ufeff${stream}`, "utf16le");
    const { kind: _, ...kindless } = two;
    await mkdir(join(dir, "folder"));
    await Promise.all([saved(stringify(one), "folder/a.yml"), saved(JSON.stringify(two), "folder/b.json")]);
    await saved("{", "folder/notes.txt");
    const contents = [
      stream,
      `\ufeff${stream.replaceAll("\n", "\r\n")}`,
      utf16,
      Buffer.from(utf16).swap16(),
      stringify({ kind: "List", items: [one, { kind: "LVMVolumeGroupList", items: [kindless] }] }),
      [one, two].map((each) => JSON.stringify(each, null, "\t")).join("\n"),
      stream.replaceAll("  type: Local", "  type: Local\n  thinPools:"),
    ];
    const forms = [
      ...(await Promise.all(contents.map(async (content) => [await saved(content)]))),
      [await saved(stringify(one)), await saved(stringify(two))],
      [join(dir, "folder")],
    ];
    const selector = one.spec.blockDeviceSelector;
    const expected = ["one", "two"].map((name) => ({ title: `LVMVolumeGroup ${name}`, selector, node: "a" }));
    for (const files of forms) assert.deepEqual(await selectionsOf(...files), expected);
  });

  it("are refused with the cause, and never read as every disk", async () => {
    const cases: [object | string, RegExp][] = [
      [
        group("g", { matchlabels: { a: "b" } }),
        /LVMVolumeGroup g: unknown field "spec.blockDeviceSelector.matchlabels"/,
      ],
      [group("g", { matchExpressions: [{ key: "a", operator: "Exists", value: "b" }] }), /matchExpressions.0.value"/],
      [group("g", { matchExpressions: [{ key: "a", operator: "NotIn" }] }), /NotIn need values/],
      [group("g", { matchLabels: { rota: false } }), /matchLabels.rota: .*expected string/],
      [{ ...one, blockDeviceSelector: {} }, /unknown field "blockDeviceSelector"/],
      [{ ...one, metadata: { name: "g", lables: {} } }, /unknown field "metadata.lables"/],
      [{ ...one, kind: "LvmVolumeGroup" }, /must be kind LVMVolumeGroup/],
      [{ kind: "NodePool", metadata: { name: "p" }, spec: { nodeSelector: { tier: "db" } } }, /nodeSelector.tier"/],
      [{ spec: {} }, /has no kind/],
      [`${stringify(one)}spec: {}`, /keys must be unique/],
      ["kind: Secret", /holds no LVMVolumeGroup and no NodePool/],
    ];
    for (const [given, message] of cases)
      await assert.rejects(selectionsOf(await saved(typeof given === "string" ? given : stringify(given))), message);
  });

  it("give a NodePool's groups the disks that the hub would, from a file and standard input", async () => {
    const plane = await sharedControlPlane();
    const node = uniqueName("node");
    await plane.createNode(node, { planned: node });
    const names = ["ssd", "hdd", "kept"].map((use) => `${node}-${use}`);
    for (const name of names) {
      const metadata = { name, labels: { use: name.split("-").at(-1) } };
      const status = {
        nodeName: node,
        path: `/dev/${name}`,
        size: "1Gi",
        consumable: true,
        type: "disk",
        machineId: "m",
        rota: false,
        hotPlug: false,
      };
      await plane.client.create(blockDevices, { metadata, status });
    }
    const volumeGroups = [
      { name: "fast", blockDeviceSelector: { matchLabels: { use: "ssd" } } },
      { name: "rest", blockDeviceSelector: {} },
    ];
    const pool = {
      kind: "NodePool",
      metadata: { name: "db" },
      spec: { nodeSelector: { matchLabels: { planned: node } }, volumeGroups },
    };
    const file = await saved(stringify(group("own", { matchLabels: { use: "kept" } }, node)));
    const args = ["disk", "plan", "-f", file, "-f", "-", "--kubeconfig", plane.kubeconfig];
    const { stdout, stderr } = await nodeward(args, {}, { input: `${stringify(pool)}---\nkind: NodePools` });
    await Promise.all([
      plane.client.delete(nodes, { name: node }),
      ...names.map((name) => plane.client.delete(blockDevices, { name })),
    ]);
    assert.match(stderr, /Passed over.*: NodePools/);
    assert.deepEqual(
      stdout.match(/^LVMVolumeGroup \w+|group \w+|\w+(?= +take$)/gm),
      ["LVMVolumeGroup own", "kept", "group fast", "ssd", "group rest", "hdd"],
      stdout + stderr,
    );
  });
});
