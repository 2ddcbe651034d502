import assert from "node:assert/strict";
import { follow } from "../../cli/why/chain.ts";
import { Reader } from "../../cli/why/reader.ts";
import { causesOf } from "../../diagnosis/causes.ts";

describe("why, of a workload", () => {
  const selector = { matchLabels: { app: "web" } };
  const named = (name: string, more = {}) => ({ name, namespace: "shop", labels: selector.matchLabels, ...more });
  const pod = (name: string, status) => ({ metadata: named(name), spec: { containers: [] }, status });
  const running = pod("running", { phase: "Running", conditions: [{ type: "Ready", status: "True" }] });
  const evicted = pod("evicted", { phase: "Failed", reason: "Evicted", message: "the node was low on memory" });
  const pulling = pod("pulling", {
    phase: "Pending",
    containerStatuses: [{ name: "app", state: { waiting: { reason: "ImagePullBackOff" } } }],
  });

  /** `objects` are by their plural. */
  async function causesFor(kind, objects): Promise<string[]> {
    const reader = new Reader({
      get: async ({ plural }, { name }) => objects[plural]?.find(({ metadata }) => metadata.name === name),
      list: async ({ plural }) => ({ items: objects[plural] ?? [] }),
    });
    const chain = await follow(reader, { kind, name: "web", namespace: "shop" }, { state: "up" });
    return causesOf([chain]).map(({ object, reason }) => `${object} ${reason}`);
  }

  it("blames an evicted pod only while nothing has replaced it", async () => {
    const replicasets = (readyReplicas: number) => [
      { metadata: named("web"), spec: { selector, replicas: 1 }, status: { readyReplicas } },
    ];
    assert.deepEqual(await causesFor("replicaset", { replicasets: replicasets(1), pods: [evicted, running] }), []);
    assert.deepEqual(await causesFor("replicaset", { replicasets: replicasets(0), pods: [evicted] }), [
      "pod/shop/evicted Evicted",
    ]);
  });

  it("follows a DaemonSet to the pod that does not start", async () => {
    const status = { desiredNumberScheduled: 2, numberReady: 1 };
    const daemonsets = [{ metadata: named("web"), spec: { selector }, status }];
    assert.deepEqual(await causesFor("daemonset", { daemonsets, pods: [running, pulling] }), [
      "pod/shop/pulling ImagePullBackOff",
    ]);
  });

  it("follows a CronJob to its last Job alone", async () => {
    const cronjobs = [{ metadata: named("web", { uid: "cron" }), spec: {} }];
    const job = (type: string, creationTimestamp: string) => ({
      metadata: named(type.toLowerCase(), { creationTimestamp, ownerReferences: [{ uid: "cron" }] }),
      spec: { selector },
      status: { conditions: [{ type, status: "True", reason: "DeadlineExceeded" }] },
    });
    const failed = job("Failed", "2030-01-02");
    assert.deepEqual(await causesFor("cronjob", { cronjobs, jobs: [job("Complete", "2030-01-01"), failed] }), [
      "job/shop/failed DeadlineExceeded",
    ]);
    assert.deepEqual(await causesFor("cronjob", { cronjobs, jobs: [failed, job("Complete", "2030-01-03")] }), []);
  });
});
