import assert from "node:assert/strict";
import fc from "fast-check";
import { annotations } from "../../../api/names.ts";
import { timestamp } from "../../../api/object.ts";
import { volumeConditions } from "../../../api/reasons/storage.ts";
import { dependenciesOf, findCycle, whyUnhealthy } from "../../../hub/works/dependency-plan.ts";
import { holds, holdsWhere, mostly } from "../../support/properties.ts";

const read = (text) => dependenciesOf({ metadata: { annotations: { [annotations.dependsOn]: text } } });

describe("any list of dependencies", () => {
  it("reads back, and keeps a word that it does not understand", () => {
    const prefixes = {
      "": "work",
      "ManifestWorks/": "work",
      "llv/": "llv",
      "LVMLogicalVolume/": "llv",
      "pod/": "unknown",
      "llv/a/": "unknown",
    };
    const entry = fc.tuple(
      fc.constantFrom(...Object.entries(prefixes)),
      fc.constantFrom("a", "llv", "db-0.eu"),
      fc.constantFrom(",", ", ", " ", "\n"),
    );
    holds(fc.array(entry), (entries) => {
      assert.deepEqual(
        read(entries.map(([[prefix], name, gap]) => prefix + name + gap).join("")),
        entries.map(([[prefix, kind], name]) => ({ kind, name: kind === "unknown" ? prefix + name : name })),
      );
    });
  });

  it("is met only by an object that stays, and is healthy in its present spec", () => {
    const objects = fc
      .record({
        status: mostly("True", "False", "Unknown"),
        observedGeneration: mostly(2, 1, undefined),
        deletionTimestamp: mostly(undefined, timestamp(0)),
      })
      .map(({ deletionTimestamp, ...condition }) => ({
        metadata: { generation: 2, deletionTimestamp },
        status: { conditions: [{ type: "Ready", ...condition }] },
      }));
    holdsWhere(
      objects,
      (object) => !whyUnhealthy(object, volumeConditions.ready),
      ({
        metadata,
        status: {
          conditions: [ready],
        },
      }) => !metadata.deletionTimestamp && ready.status === "True" && ready.observedGeneration === 2,
    );
  });
});

describe("a cycle of dependencies", () => {
  const names = ["a", "b", "c", "d", "e"];
  const graphs = fc.record(Object.fromEntries(names.map((name) => [name, fc.subarray(names, { maxLength: 2 })])));

  it("is never made up", () => {
    const searches = graphs.map((needs) => ({ needs, cycle: findCycle("a", (name) => needs[name]) }));
    holdsWhere(
      searches,
      ({ cycle }) => cycle,
      ({ needs, cycle }) =>
        cycle[0] === "a" &&
        cycle.at(-1) === "a" &&
        cycle.length > 1 &&
        cycle.slice(1).every((name, at) => needs[cycle[at]].includes(name)),
    );
  });

  it("is found among any other dependencies, by a way that is no longer", () => {
    holds(fc.tuple(graphs, fc.shuffledSubarray(names, { minLength: 1 })), ([needs, ring]) => {
      const next = new Map(ring.map((name, at) => [name, [ring[(at + 1) % ring.length]]]));
      return findCycle(ring[0], (name) => [...needs[name], ...(next.get(name) ?? [])]).length <= ring.length + 1;
    });
  });
});
