import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir, readFile, stat, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { startCsi } from "../../../agent/csi/csi.ts";
import { VolumeError } from "../../../agent/node-volumes.ts";
import { Programs } from "../../../agent/programs.ts";
import { PrometheusMeter } from "../../../kube/prometheus.ts";
import { Scope } from "../../../kube/scope.ts";
import { scratchDirectory } from "../../support/clean-up.ts";
import { asDevice, asFilesystem, callCsi, refused } from "../../support/csi-client.ts";
import { loggedScope } from "../../support/rig.ts";
import { skippingClock } from "../../support/skipping-clock.ts";
import { eventually } from "../../support/wait.ts";

// This node has no volume. What mounts one is in mounts.test.ts and test/node/csi.test.ts.
describe("the CSI driver's sockets", () => {
  let dir, socket, registration, scope, logs, clock, meter, lookUp;

  const start = (within = scope, path = dir) =>
    startCsi(within, path, {
      nodeName: "node-1",
      volumes: { hold: (name) => lookUp(name), isFenced: () => false },
      newRunner: (timeoutMs) => new Programs(within, process.env, timeoutMs),
    });
  const call = (method, more = {}) =>
    callCsi(socket, method, {
      volumeId: "data",
      stagingTargetPath: join(dir, "staging"),
      targetPath: join(dir, "target"),
      volumePath: join(dir, "target"),
      volumeCapability: asFilesystem(),
      ...more,
    });
  const stage = (more?) => call("NodeStageVolume", more);

  before(() => {
    meter = new PrometheusMeter();
  });
  beforeEach(async () => {
    dir = await scratchDirectory();
    socket = join(dir, "plugins/csi.nodeward.dev/csi.sock");
    registration = join(dir, "plugins_registry/csi.nodeward.dev-reg.sock");
    clock = skippingClock();
    const logged = loggedScope("csi");
    logs = logged.logs;
    scope = new Scope(logged.scope.log, clock, meter);
    lookUp = ({ id }) => Promise.reject(new VolumeError("NotFound", `volume ${id} is not on this node`));
    await start();
  });
  afterEach(() => scope.close());

  it("tell the kubelet what the driver is, and let no other user in", async () => {
    assert.deepEqual(await callCsi(registration, "GetInfo"), {
      type: "CSIPlugin",
      name: "csi.nodeward.dev",
      endpoint: socket,
      supportedVersions: ["1.0.0"],
    });
    assert.equal((await call("GetPluginInfo")).name, "csi.nodeward.dev");
    assert.deepEqual(await call("Probe"), { ready: { value: true } });
    assert.deepEqual(await call("NodeGetInfo"), {
      nodeId: "node-1",
      accessibleTopology: { segments: { "topology.nodeward.dev/node": "node-1" } },
    });
    for (const path of [socket, registration]) assert.equal((await stat(path)).mode & 0o777, 0o600);
  });

  it("give capabilities by the specification's numbers, and leave fsGroup, which is 6, to the kubelet", async () => {
    const bytesOf = (method) => callCsi(socket, method, {}, { responseDeserialize: (bytes) => [...bytes] });
    const entry = (field, type) => [10, 4, field * 8 + 2, 2, 8, type];
    assert.deepEqual(await bytesOf("GetPluginCapabilities"), [...entry(1, 2), ...entry(2, 1)]);
    assert.deepEqual(
      await bytesOf("NodeGetCapabilities"),
      [1, 2, 3, 4, 5].flatMap((type) => entry(1, type)),
    );
  });

  it("offer a new socket after the kubelet has refused the driver", async () => {
    const { ctimeNs } = await stat(registration, { bigint: true });
    await callCsi(registration, "NotifyRegistrationStatus", { error: "no CSINode yet" });
    assert.equal(logs.at(-1).error, "no CSINode yet");
    clock.skip(60_000);
    await eventually(async () => assert.notEqual((await stat(registration, { bigint: true })).ctimeNs, ctimeNs));
    await eventually(() => callCsi(registration, "NotifyRegistrationStatus", { pluginRegistered: true }));
    assert.equal(logs.at(-1).msg, "registered with the kubelet");
  });

  it("go when the agent stops, and are taken over from a killed agent but not from a live one", async () => {
    await assert.rejects(start(), /another agent is serving/);
    await scope.close();
    assert.deepEqual([socket, registration].filter(existsSync), []);
    const dies = "net.createServer().listen(process.argv[1], () => process.kill(process.pid, 'SIGKILL'))";
    spawnSync(process.execPath, ["-e", dies, socket]);
    assert.ok(existsSync(socket));
    scope = loggedScope("csi").scope;
    await start();
    assert.ok((await call("Probe")).ready.value);
  });

  it("name a directory that is missing or too deep", async () => {
    await assert.rejects(start(scope, join(dir, "absent")), /--kubelet-directory .*absent cannot be opened: ENOENT/);
    await mkdir(join(dir, "x".repeat(80)));
    await assert.rejects(start(scope, join(dir, "x".repeat(80))), /too long for a socket/);
  });

  it("answer a bad request with the specification's code", async () => {
    const capable = (...given) => ({ volumeCapability: asFilesystem(...given) });
    for (const [method, request, code, details] of [
      ["NodeStageVolume", { volumeId: "" }, "INVALID_ARGUMENT", /volume_id is required/],
      ["NodeStageVolume", { volumeId: "a\nb" }, "INVALID_ARGUMENT", /name of an LVMLogicalVolume/],
      ["NodeStageVolume", { stagingTargetPath: "" }, "INVALID_ARGUMENT", /staging_target_path is required/],
      ["NodeStageVolume", { volumeCapability: null }, "INVALID_ARGUMENT", /volume_capability is required/],
      ["NodeStageVolume", { volumeCapability: { block: {} } }, "INVALID_ARGUMENT", /access_mode is required/],
      ["NodeStageVolume", { volumeCapability: { ...asDevice, mount: {} } }, "INVALID_ARGUMENT", /block or mount/],
      ["NodeStageVolume", capable("btrfs"), "FAILED_PRECONDITION", /"btrfs" is not supported/],
      ["NodeStageVolume", capable("", [], "MULTI_NODE_MULTI_WRITER"), "FAILED_PRECONDITION", /on one node/],
      ["NodeStageVolume", capable("", ["noatime,bind"]), "INVALID_ARGUMENT", /"bind" is not allowed/],
      ["NodeStageVolume", capable("", ["X-mount.mkdir"]), "INVALID_ARGUMENT", /"X-mount.mkdir" is not allowed/],
      ["NodeStageVolume", capable("", ['context="u:r:t:s0:c1,c2"']), "NOT_FOUND", /not on this node/],
      ["NodePublishVolume", { targetPath: "" }, "INVALID_ARGUMENT", /^target_path is required/],
      ["NodePublishVolume", { stagingTargetPath: "" }, "FAILED_PRECONDITION", /staging_target_path is required/],
      ["NodePublishVolume", {}, "NOT_FOUND", /not on this node/],
      ["NodeUnpublishVolume", { targetPath: "" }, "INVALID_ARGUMENT", /target_path is required/],
      ["NodeUnstageVolume", { stagingTargetPath: "" }, "INVALID_ARGUMENT", /staging_target_path is required/],
      ["NodeExpandVolume", { volumePath: "" }, "INVALID_ARGUMENT", /volume_path is required/],
      ["NodeExpandVolume", {}, "NOT_FOUND", /is not at/],
      ["NodeGetVolumeStats", { volumePath: "" }, "INVALID_ARGUMENT", /volume_path is required/],
      ["NodeGetVolumeStats", { volumePath: "some/path" }, "NOT_FOUND", /is not at/],
    ]) {
      await refused(call(method, request), code, details);
    }
  });

  it("keep the value of a mount option out of answers and logs", async () => {
    await refused(
      stage({ volumeCapability: asFilesystem("", ["key=top secret"]) }),
      "INVALID_ARGUMENT",
      /^[^=]*"key"[^=]*$/,
    );
    assert.doesNotMatch(JSON.stringify(logs), /top secret/);
  });

  it("remove only an empty mount point, and nothing outside the kubelet's directory", async () => {
    const outside = await scratchDirectory();
    await mkdir(join(outside, "kept"));
    await symlink(outside, join(dir, "link"));
    for (const targetPath of [join(outside, "kept"), join(dir, "link/kept"), `${dir}/..${outside}/kept`])
      await refused(call("NodeUnpublishVolume", { targetPath }), "INVALID_ARGUMENT", /absolute path inside/);
    assert.ok(existsSync(join(outside, "kept")));

    await mkdir(join(dir, "target"));
    for (const method of ["NodeUnpublishVolume", "NodeUnpublishVolume", "NodeUnstageVolume"]) await call(method);
    await mkdir(join(dir, "target"));
    await writeFile(join(dir, "target/file"), "data");
    await refused(call("NodeUnpublishVolume"), "FAILED_PRECONDITION", /holds data, which is kept/);
    assert.equal(await readFile(join(dir, "target/file"), "utf8"), "data");
  });

  it("refuse a call that overtakes another for its path, and hold up no other volume", async () => {
    let fail;
    lookUp = () =>
      new Promise((_, reject) => {
        fail = reject;
      });
    const first = refused(stage(), "UNAVAILABLE", /LVM hangs/);
    await eventually(() => assert.ok(fail));
    await refused(call("NodeUnstageVolume"), "ABORTED", /under way/);
    await call("NodeUnstageVolume", { volumeId: "other" });
    fail(new VolumeError("Unknown", "LVM hangs"));
    await first;
    await call("NodeUnstageVolume");
  });

  it("count each call, and log a failure with its volume and an id", async () => {
    const count = async () =>
      Number(/_csi_calls_total{method="NodeStageVolume",code="NOT_FOUND"} (\d+)/.exec(await meter.scrape())?.[1] ?? 0);
    const before = await count();
    await refused(stage(), "NOT_FOUND", /data/);
    assert.equal(await count(), before + 1);
    const { queue, object, reconcileId } = logs.at(-1);
    assert.deepEqual([queue, object, reconcileId.length], ["csi", "data", 36]);
  });
});
