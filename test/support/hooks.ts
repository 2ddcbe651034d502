import fc from "fast-check";
import { cleanUpAll } from "./clean-up.ts";
import "./plain-ok.ts";
import { seed } from "./seed.ts";

fc.configureGlobal({ seed });

export const mochaHooks = {
  async afterAll() {
    this.timeout(120_000);
    await cleanUpAll();
  },
};
