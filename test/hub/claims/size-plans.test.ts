import fc from "fast-check";
import { planExpansion } from "../../../hub/claims/expansion-plan.ts";
import { planClone } from "../../../hub/claims/source-plans.ts";
import { holdsWhere, mostly } from "../../support/properties.ts";

const size = fc.bigInt(1n, 6n);
const claimOf = (bytes) => ({ metadata: {}, spec: { resources: { requests: { storage: `${bytes}` } } } });
const pvOf = (bytes, uuid = "U") => ({
  metadata: {},
  spec: { capacity: { storage: `${bytes}` }, csi: { volumeAttributes: { "nodeward.dev/uuid": uuid } } },
});
const volumeOf = (asked, actual, ready) => ({
  metadata: { annotations: { "nodeward.dev/uuid": "U" } },
  spec: { size: `${asked}`, thin: { poolName: "pool" } },
  status: {
    actualSize: `${actual}`,
    conditions: [{ type: "Ready", status: ready, reason: ready === "True" ? "Created" : "NotEnoughSpace" }],
  },
});

describe("any expansion", () => {
  const expansions = fc
    .record({
      wanted: size,
      asked: size,
      actual: size,
      freeBytes: fc.bigInt(0n, 4n),
      ready: fc.constantFrom("True", "False"),
    })
    .map((facts) => {
      const { wanted, asked, actual, freeBytes, ready } = facts;
      const offer = () => ({ node: "n", group: "g", freeBytes, extentBytes: 1n });
      return { ...facts, ...planExpansion(claimOf(wanted), pvOf(1n), volumeOf(asked, actual, ready), offer) };
    });

  it("never shrinks a volume, or asks for more room than there is", () => {
    holdsWhere(
      expansions,
      ({ volumeBytes }) => volumeBytes,
      ({ volumeBytes, actual, asked, freeBytes }) => volumeBytes >= actual && volumeBytes - asked <= freeBytes,
    );
  });

  it("shows no capacity that was not read back from LVM", () => {
    holdsWhere(
      expansions,
      ({ pvBytes }) => pvBytes,
      ({ pvBytes, actual }) => pvBytes <= actual,
    );
  });
});

describe("any clone", () => {
  it("is of the Ready volume that holds the source's data, in its pool, and no smaller", () => {
    const clones = fc
      .record({
        wanted: size,
        actual: size,
        uuid: mostly("U", "V"),
        ready: mostly("True", "False"),
        thinPool: mostly("pool", "other"),
      })
      .map((facts) => {
        const { wanted, actual, uuid, ready, thinPool } = facts;
        const source = { name: "db", claim: claimOf(1n), pv: pvOf(1n, uuid), volume: volumeOf(1n, actual, ready) };
        return { ...facts, ...planClone(claimOf(wanted), { thinPool }, source) };
      });
    holdsWhere(
      clones,
      ({ source }) => source,
      ({ uuid, ready, thinPool, sizeBytes, wanted, actual }) =>
        uuid === "U" && ready === "True" && thinPool === "pool" && sizeBytes >= wanted && sizeBytes >= actual,
    );
  });
});
