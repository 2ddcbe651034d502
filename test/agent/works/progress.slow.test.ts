import assert from "node:assert/strict";
import { findCondition } from "../../../api/conditions.ts";
import { stringifyJson } from "../../../api/json.ts";
import { startApiProxy } from "../../support/api-proxy.ts";
import { eventually } from "../../support/wait.ts";
import { changed, configured, worksLab } from "../../support/works.ts";

const healthy = "nodeward.dev/Healthy";
const delivered = "nodeward.dev/Delivered";
const completes = (job) =>
  configured(job, { conditionRules: [{ type: "WellKnownConditions", condition: "Complete" }] });
const dependingOn = (list) => ({ annotations: { "nodeward.dev/depends-on": list } });

describe("a work's progress", () => {
  let proxy;
  const lab = worksLab({
    async agent(plane) {
      proxy = await startApiProxy(plane);
      return { apiServer: proxy.server, rawFeedbackJson: true };
    },
  });
  after(() => proxy.stop());

  it("is Available when its objects exist, and Healthy only when they are", async () => {
    const job = lab.objects.job();
    const work = await lab.apply([job, lab.objects.deployment()]);
    await work.reaches("Available", "True");
    await work.reaches(healthy, "False", new RegExp(job.metadata.name));
    await lab.objects.finishJob(job);
    await work.reaches(healthy, "True");
  });

  it("carries feedback and rule conditions as the object changes, and drops a rule that is removed", async () => {
    const job = lab.objects.job();
    const work = await lab.apply(
      [job],
      configured(job, {
        feedbackRules: [
          { type: "WellKnownStatus" },
          {
            type: "JSONPaths",
            jsonPaths: [
              { name: "labels", path: ".spec.template.spec.securityContext" },
              { name: "suspend", path: ".spec.suspend" },
            ],
          },
        ],
        conditionRules: [
          {
            type: "CEL",
            condition: "Done",
            celExpressions: ["object.status.?succeeded.orValue(0) + 1 > 1"],
            message: "by rule",
          },
        ],
      }),
    );
    await work.reaches("Done", "False");
    await lab.objects.finishJob(job);
    const { manifests } = await work.reaches("Done", "True", /by rule/);
    assert.deepEqual(
      Object.fromEntries(manifests[0].statusFeedback.values.map(({ name, fieldValue }) => [name, fieldValue])),
      {
        JobComplete: { type: "String", string: "True" },
        JobSucceeded: { type: "Integer", integer: 1 },
        labels: { type: "JsonRaw", jsonRaw: "{}" },
        suspend: { type: "Boolean", boolean: false },
      },
    );
    await work.patch({ spec: { manifestConfigs: null } });
    assert.equal(findCondition((await work.applied()).conditions, "Done"), undefined);
  });

  it("never runs a finished Job again, until its manifest changes", async () => {
    const job = lab.objects.job();
    const work = await lab.apply([job], completes(job));
    await work.reaches("Complete", "False");
    await lab.objects.finishJob(job);
    await work.reaches("Complete", "True");
    await lab.objects.delete(job);
    await work.reaches("Available", "False");
    await lab.agent.restart();
    await work.patch({ spec: { deleteOption: { propagationPolicy: "Orphan" } } });
    await work.reaches("Complete", "True");
    await work.reaches(healthy, "True");
    assert.equal(await lab.objects.read(job), undefined);
    await work.setManifests([changed(job, (copy) => Object.assign(copy.spec, { backoffLimit: 1 }))]);
    await work.reaches("Complete", "False");
    assert.ok(await lab.objects.read(job));
  });

  it("notices a Job that finished and was deleted between two passes", async () => {
    const [job, config] = [lab.objects.job(), lab.objects.configMap()];
    const work = await lab.apply([job, config], completes(job));
    const held = [];
    proxy.fault = ({ url }, forward) => url.pathname.endsWith(config.metadata.name) && held.push(forward) > 0;
    await lab.objects.edit(config, { data: { key: "edited" } });
    await eventually(() => assert.equal(held.length, 1));
    await lab.objects.finishJob(job);
    await lab.objects.delete(job);
    // The same watch brings this Job, so the agent has by then heard of the other's end.
    const witness = lab.objects.job();
    const other = await lab.apply([witness]);
    await lab.objects.finishJob(witness);
    await other.reaches(healthy, "True");
    proxy.fault = undefined;
    held[0]();
    await work.reaches("Complete", "True");
    assert.equal(await lab.objects.read(job), undefined);
  });

  it("does not run again a Job that went unseen, but does one that it saw deleted unfinished", async () => {
    const job = lab.objects.job();
    const work = await lab.apply([job], completes(job));
    const { uid } = (await lab.objects.read(job)).metadata;
    await lab.objects.delete(job);
    await lab.objects.becomes(job, ({ metadata }) => assert.notEqual(metadata.uid, uid));
    await lab.agent.stop();
    await lab.objects.delete(job);
    await lab.agent.restart();
    await work.reaches("Applied", "False", /may have finished/);
    await work.reaches("Complete", "Unknown");
    assert.equal(await lab.objects.read(job), undefined);
  });

  it("judges again when the rule for Complete is corrected, and not for an object that is absent", async () => {
    const [job, absent] = [lab.objects.job(), lab.objects.configMap({}, { namespace: "no-such-namespace" })];
    const ruled = (manifest, condition, expression) =>
      configured(manifest, { conditionRules: [{ type: "CEL", condition, celExpressions: [expression] }] })
        .manifestConfigs[0];
    const work = await lab.apply([job], { manifestConfigs: [ruled(job, "Complete", "true")] });
    await work.reaches("Complete", "True");
    await work.patch({
      spec: { manifestConfigs: [ruled(job, "Complete", "false")], deleteOption: { ttlSecondsAfterFinished: 0 } },
    });
    await work.reaches("Complete", "False");
    await work.setManifests([job, absent], {
      manifestConfigs: [job, absent].map((each) => ruled(each, "Ready", "true")),
    });
    await work.reaches("Ready", "Unknown");
    await work.remove();
  });

  it("is deleted when its time to live has run out", async () => {
    const job = lab.objects.job();
    const work = await lab.apply([job], { ...completes(job), deleteOption: { ttlSecondsAfterFinished: 3600 } });
    await lab.objects.finishJob(job);
    await work.reaches("Complete", "True");
    await lab.roundTrip();
    await work.patch({ spec: { deleteOption: { ttlSecondsAfterFinished: 1 } } });
    await work.gone();
    assert.equal(await lab.objects.read(job), undefined);
  });

  it("stands still while paused: no update, no repair and no deletion", async () => {
    const manifest = lab.objects.configMap();
    const work = await lab.apply([manifest]);
    await work.annotate({ "nodeward.dev/paused": "true" });
    await work.setManifests([{ ...manifest, data: { key: "new" } }]);
    const { reason, conditions } = await work.reaches(delivered, "False");
    assert.deepEqual([reason, findCondition(conditions, healthy).status], ["Paused", "Unknown"]);
    await lab.roundTrip();
    await lab.objects.edit(manifest, { data: { key: "edited" } });
    await lab.roundTrip();
    assert.equal((await lab.objects.read(manifest)).data.key, "edited");
    await work.annotate({ "nodeward.dev/paused": null });
    await lab.objects.becomes(manifest, (live) => assert.equal(live.data.key, "new"));
    await work.reaches(healthy, "True");

    await work.annotate({ "nodeward.dev/paused": "true" });
    await work.delete();
    await lab.roundTrip();
    assert.ok(await lab.objects.read(manifest));
    await work.annotate({ "nodeward.dev/paused": null });
    await work.gone();
  });

  it("waits for the works it depends on to be healthy, and says which", async () => {
    const [job, manifest, base] = [lab.objects.job(), lab.objects.configMap(), lab.work()];
    const work = await lab.work().create([manifest], {}, dependingOn(base.name));
    await work.reaches(delivered, "False", new RegExp(`work/${base.name}, which does not exist`));
    await base.create([job]);
    await work.reaches(delivered, "False", /is not healthy: Job/);
    assert.equal(await lab.objects.read(manifest), undefined);
    await lab.objects.finishJob(job);
    await work.applied();
    await base.remove();
    await lab.objects.delete(manifest);
    await lab.objects.becomes(manifest);
  });

  it("reports a cycle of dependencies, and one it cannot read", async () => {
    const [a, b, c] = [lab.work(), lab.work(), lab.work()];
    await a.create([lab.objects.configMap()], {}, dependingOn(`work/${b.name}`));
    await b.create([lab.objects.configMap()], {}, dependingOn(`ManifestWork/${c.name}`));
    await c.create([lab.objects.configMap()], {}, dependingOn(a.name));
    const { reason } = await a.reaches(
      delivered,
      "False",
      new RegExp([a, b, c, a].map(({ name }) => name).join(" -> ")),
    );
    assert.equal(reason, "DependencyCycle");
    await c.annotate(dependingOn("pod/x").annotations);
    await c.reaches(delivered, "False", /"pod\/x": write NAME/);
    await a.reaches(delivered, "False", /waiting for work/);
    await c.annotate(dependingOn(null).annotations);
    await a.applied();
  });

  it("keeps the status of the largest work within what etcd stores", async () => {
    const manifests = Array.from({ length: 500 }, (_, at) =>
      lab.objects.configMap({ key: "x".repeat(850) }, at < 50 ? {} : { namespace: undefined }),
    );
    const jsonPaths = Array.from({ length: 15 }, (_, at) => ({ name: `value-${at}`, path: ".data.key" }));
    const resourceIdentifier = { resource: "configmaps", namespace: "*", name: "*" };
    const work = await lab.work().create(manifests, {
      manifestConfigs: [{ resourceIdentifier, feedbackRules: [{ type: "JSONPaths", jsonPaths }] }],
    });
    const status = await work.reaches("Applied", "False", /and 449 more/);
    assert.equal(status.manifests.length, 500);
    assert.match(stringifyJson(status.manifests), /past the status limit/);
    await work.remove();
  });
});
