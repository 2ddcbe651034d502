const common = require("../../../.mocharc.json");

// Mocha adds the files on its command line to those named here.
const namesFiles = process.argv.some((argument) => argument.endsWith(".test.ts"));

module.exports = {
  ...common,
  require: [...common.require, "test/node/support/hooks.ts"],
  spec: namesFiles ? [] : ["test/node/*.test.ts"],
  timeout: 600_000,
};
