import assert from "node:assert/strict";
import { chromium } from "playwright-core";
import { findExecutable, pathDirectories } from "../../cli/sandbox/run.ts";
import { atEnd } from "./clean-up.ts";
import { startNodeward } from "./sandbox.ts";
import { eventually } from "./wait.ts";

/** As root on Debian, `npm run test:slow` and `npm run bench` install it. */
export async function startChromium() {
  const executablePath = process.env.CHROMIUM || findExecutable("chromium", pathDirectories(process.env));
  assert.ok(executablePath, "chromium is not on PATH: install it, or name it in CHROMIUM");
  const quiet = ["gpu", "quic", "background-networking", "component-update", "sync"].map((each) => `--disable-${each}`);
  // The run's own clean-up answers the signals.
  const signals = { handleSIGINT: false, handleSIGTERM: false, handleSIGHUP: false };
  const browser = await chromium.launch({ executablePath, args: quiet, ...signals });
  return { browser, stop: atEnd(() => browser.close()) };
}

/** Runs `nodeward ui`, and gives the address that it prints. */
export async function startPage(flags: string[]) {
  const command = await startNodeward(["ui", ...flags]);
  const printed = eventually(() => /http:\S+(?=\n)/.exec(command.output())[0], { pauseMs: 10 });
  const address = await Promise.race([printed, command.ended.then(({ stderr }) => assert.fail(stderr))]);
  return { ...command, address };
}
