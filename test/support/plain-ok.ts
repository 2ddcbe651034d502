import assert from "node:assert/strict";

// Given no message, a failing `assert.ok` parses the file around its caller's position to make one. Under tsx that is
// the wrong position, and Node 20 may try again until its stack overflows, which can block a process for over a minute.
const { ok } = assert;
assert.ok = (value, message) => ok(value, message ?? "expected a truthy value");
