import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { run } from "../../cli/sandbox/run.ts";
import { scratchDirectory } from "../support/clean-up.ts";
import { alertCases } from "./alert-cases.ts";
import { alerts, alertsFile, dashboardQueries, promtool } from "./promtool.ts";

async function runOn(command: string[], content: object) {
  const file = join(await scratchDirectory(), "input.yaml");
  await writeFile(file, JSON.stringify(content));
  return run(await promtool(), [...command, file]);
}

function inputOf(series: object) {
  return Object.entries(series).map(([name, value]) => ({
    series: name,
    values: typeof value === "string" ? value : `${value}+0x130`,
  }));
}

describe("the shipped monitoring files", () => {
  it("have alerts that fire when they should, no sooner, and not on healthy figures", async () => {
    assert.deepEqual(
      Object.keys(alertCases),
      alerts.map(({ alert }) => alert),
    );
    const tests = alerts.flatMap(({ alert: alertname, labels: { severity } }) => {
      const { minutes, fires, quiet, labels, summary } = alertCases[alertname];
      const at = (minute: number, exp_alerts = []) => ({ alertname, eval_time: `${minute}m`, exp_alerts });
      const expected = { exp_labels: { ...labels, severity }, exp_annotations: { summary } };
      return [
        { interval: "1m", input_series: inputOf(fires), alert_rule_test: [at(minutes - 1), at(minutes, [expected])] },
        { interval: "1m", input_series: inputOf(quiet), alert_rule_test: [at(minutes + 1)] },
      ];
    });
    assert.match(await runOn(["test", "rules"], { rule_files: [resolve(alertsFile)], tests }), /SUCCESS/);
  });

  it("have a dashboard whose queries Prometheus can parse", async () => {
    const rules = dashboardQueries.map((query, at) => ({
      record: `panel:${at}`,
      expr: query.replaceAll("$__rate_interval", "5m"),
    }));
    const output = await runOn(["check", "rules"], { groups: [{ name: "dashboard", rules }] });
    assert.match(output, new RegExp(`SUCCESS: ${rules.length} rules`));
  });

  it("have a runbook for each alert", async () => {
    const runbooks = (await readFile("docs/monitoring.md", "utf8")).match(/(?<=^### )Nodeward\w+$/gm);
    assert.deepEqual(
      runbooks,
      alerts.map(({ alert }) => alert),
    );
  });
});
