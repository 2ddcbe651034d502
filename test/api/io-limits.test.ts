import assert from "node:assert/strict";
import { csiDriverName } from "../../api/csi-names.ts";
import { attributesProblemOf, describeIoLimits, ioLimitsMark, ioLimitsOf } from "../../api/io-limits.ts";

describe("the parameters that limit I/O", () => {
  const problemWith = (parameters) => attributesProblemOf("gold", { driverName: csiDriverName, parameters })?.message;

  it("take what the kernel can hold", () => {
    for (const readIops of ["2", "1000000000", "unlimited"]) assert.equal(problemWith({ readIops }), undefined);
    for (const writeBytesPerSecond of ["4096", "1.5Gi", "50M", "1Pi", "unlimited"])
      assert.equal(problemWith({ writeBytesPerSecond }), undefined);
  });

  it("refuse anything else by its name", () => {
    for (const writeIops of ["", "0", "1", "-5", "2.5", "5k", "1e3", " 5", "max", "4294967296", "5 wbps=2"])
      assert.match(problemWith({ writeIops }), /^VolumeAttributesClass gold: parameter writeIops: ".*" is neither/);
    for (const readBytesPerSecond of ["", "0", "100", "50MB", "50m", "-1Mi", "2Pi"])
      assert.match(problemWith({ readBytesPerSecond }), /parameter readBytesPerSecond: ".*" is neither a size/);
    assert.match(problemWith({ iops: "5", thinPool: "a" }), /iops: it is unknown \(there are readIops.*thinPool/);
    assert.match(attributesProblemOf("gold", { driverName: "other" }).message, /driverName is other/);
  });

  it("go from a StorageClass to its volume, where an attributes class replaces those that it names", () => {
    const parameters = { thinPool: "pool", readIops: "500", writeIops: "200", readBytesPerSecond: "1048576" };
    const [annotation] = Object.values(ioLimitsMark(parameters));
    const described = (attributes?) => describeIoLimits(ioLimitsOf("pv", annotation, attributes));
    assert.equal(described(), "readIops=500, writeIops=200, readBytesPerSecond=1Mi");
    assert.equal(
      described({ readIops: "unlimited", writeIops: "50", writeBytesPerSecond: "2Mi" }),
      "writeIops=50, readBytesPerSecond=1Mi, writeBytesPerSecond=2Mi",
    );
    assert.deepEqual(ioLimitsMark({ thinPool: "pool" }), {});
  });

  it("name a mistake in a volume's annotation", () => {
    assert.equal(describeIoLimits(ioLimitsOf("pv", " readIops = 5, writeIops=6,")), "readIops=5, writeIops=6");
    for (const annotation of ["readIops", "readIops=5=6", "readIOPS=5", "__proto__=5"])
      assert.match(ioLimitsOf("pv", annotation).message, /io-limits of PersistentVolume pv: parameter \w+: /);
  });
});
