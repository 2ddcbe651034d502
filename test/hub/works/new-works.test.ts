import assert from "node:assert/strict";
import { limits } from "../../../api/limits.ts";
import { finalizers } from "../../../api/names.ts";
import { NewWorks } from "../../../hub/works/new-works.ts";

describe("a new work whose record may be written ahead", () => {
  const work = (metadata = {}, status?) => ({
    metadata: { name: "work", namespace: "node-1", ...metadata },
    spec: {},
    status,
  });
  const [fresh, answered] = [work(), work({}, { conditions: [] })];
  function having(...works) {
    const newWorks = new NewWorks();
    for (const each of works) newWorks.changed(each, undefined);
    return newWorks;
  }

  it("is the only one of its node without a status", () => {
    const newWorks = having(fresh, fresh, work({ namespace: "node-2" }));
    assert.equal(newWorks.isLoneArrival(fresh), false);
    newWorks.changed(answered, fresh);
    assert.equal(newWorks.isLoneArrival(fresh), true);
  });

  it("has no finalizer and no status, and is not being deleted", () => {
    const others = [work({ finalizers: [finalizers.work] }), work({ deletionTimestamp: "2030-01-01T00:00:00Z" })];
    for (const other of others) assert.equal(having(other).isLoneArrival(other), false);
    assert.equal(having(fresh, answered).isLoneArrival(answered), false);
  });

  it("is within its node's limit", () => {
    const newWorks = having(fresh, ...Array(limits.itemsPerNode).fill(answered));
    assert.equal(newWorks.isLoneArrival(fresh), false);
    newWorks.changed(undefined, answered);
    assert.equal(newWorks.isLoneArrival(fresh), true);
  });
});
