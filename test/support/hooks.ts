import { cleanUpAll } from "./clean-up.ts";

export const mochaHooks = {
  async afterAll() {
    this.timeout(120_000);
    await cleanUpAll();
  },
};
