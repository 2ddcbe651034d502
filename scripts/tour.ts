import { dirname, join } from "node:path";
import type { AppliedManifestWork } from "../api/kinds/applied-manifest-work.ts";
import { labels } from "../api/names.ts";
import { resourceOf } from "../api/object.ts";
import { workConditions } from "../api/reasons/works.ts";
import { appliedManifestWorks, lvmLogicalVolumes, manifestWorks } from "../api/resources.ts";
import type { Sandbox } from "../cli/sandbox/directory.ts";
import { run } from "../cli/sandbox/run.ts";
import type { KubeClient } from "../kube/client.ts";

/** The tour that `npm start` shows and the end-to-end tests interrupt. Everything in it happens on node-1. */

export interface TourStep {
  title: string;
  /** The kubectl commands that set it off. */
  commands: string[][];
  /** Once its effect is there, says what was seen. */
  outcome(): Promise<string | false>;
  /** The kubectl command that shows the effect. */
  show: string[];
}

export const tourWork = { name: "hello", namespace: "node-1" };
export const tourConfigMap = { name: "hello", namespace: "default" };
export const tourVolume = { name: "database" };
export const configMaps = resourceOf({ apiVersion: "v1", kind: "ConfigMap" });

/** Uses the sandbox's own kubeconfig and cache, and so leaves ~/.kube alone. */
export function kubectl({ kubeconfig }: Sandbox, args: string[]): Promise<string> {
  const dir = dirname(kubeconfig);
  const own = [`--kubeconfig=${kubeconfig}`, `--cache-dir=${join(dir, "run", "kubectl")}`];
  return run(join(dir, "bin", "kubectl"), [...own, ...args]);
}

async function tourRecord(client: KubeClient): Promise<AppliedManifestWork | undefined> {
  const { items } = await client.list(appliedManifestWorks, { labelSelector: `${labels.node}=node-1` });
  return items.find(({ spec }) => spec.manifestWorkName === tourWork.name);
}

export function tourSteps(sandbox: Sandbox, client: KubeClient): TourStep[] {
  const lvmSystemDir = sandbox.nodes[0]?.lvmSystemDir;
  return [applyStep(client), ...(lvmSystemDir ? volumeSteps(client, lvmSystemDir) : []), ...evictionSteps(client)];
}

function applyStep(client: KubeClient): TourStep {
  return {
    title: "Apply a work: the hub sends it to node-1, whose agent makes its objects",
    commands: [["apply", "-f", "manifests/examples/work.yaml"]],
    async outcome() {
      const conditions = (await client.get(manifestWorks, tourWork))?.status?.conditions;
      const available = workConditions.applied.isTrue(conditions) && workConditions.available.isTrue(conditions);
      const made = available && (await client.get(configMaps, tourConfigMap)) !== undefined;
      return made && "The work is Applied and Available, and its ConfigMap exists.";
    },
    show: ["get", "manifestworks", "-n", tourWork.namespace],
  };
}

function volumeSteps(client: KubeClient, lvmSystemDir: string): TourStep[] {
  async function hasSize(sizeGiB: number): Promise<string | false> {
    const { phase, actualSize } = (await client.get(lvmLogicalVolumes, tourVolume))?.status ?? {};
    if (phase !== "Created" || actualSize !== `${sizeGiB}Gi`) return false;
    const args = [
      "lvs",
      "--noheadings",
      "--units=b",
      "--nosuffix",
      "-o",
      "lv_size",
      "-S",
      `lv_name=${tourVolume.name}`,
    ];
    const sizeBytes = Number(await run("lvm", args, { env: { ...process.env, LVM_SYSTEM_DIR: lvmSystemDir } }));
    return sizeBytes === sizeGiB * 2 ** 30 && `The volume is Created, and LVM itself reports ${sizeGiB} GiB.`;
  }
  const show = ["get", "lvmlogicalvolumes"];
  return [
    {
      title: "Make a volume in node-1's volume group",
      commands: [["apply", "-f", "manifests/examples/volume.yaml"]],
      outcome: () => hasSize(1),
      show,
    },
    {
      title: "Grow it",
      commands: [["patch", "lvmlogicalvolume", tourVolume.name, "--type=merge", "-p", '{"spec":{"size":"2Gi"}}']],
      outcome: () => hasSize(2),
      show,
    },
  ];
}

function evictionSteps(client: KubeClient): TourStep[] {
  const work = ["manifestwork", tourWork.name, "-n", tourWork.namespace];
  const show = ["get", "appliedmanifestworks"];
  return [
    {
      title: "Make the work vanish, as after a bad restore: with no finalizer, nobody tells the agent to delete it",
      commands: [
        ["patch", ...work, "--type=merge", "-p", '{"metadata":{"finalizers":null}}'],
        ["delete", ...work],
      ],
      async outcome() {
        const record = await tourRecord(client);
        if (!record) return "The agent's record of the work is already gone.";
        const since = record.status?.evictionStartTime;
        return (
          since !== undefined && `The agent has found the work missing, and started its eviction clock at ${since}.`
        );
      },
      show,
    },
    {
      title: "Wait out the grace period",
      commands: [],
      async outcome() {
        const gone = !(await tourRecord(client)) && !(await client.get(configMaps, tourConfigMap));
        return gone && "The work is evicted: its record and its ConfigMap are gone.";
      },
      show: ["get", "configmaps"],
    },
  ];
}
