/** What the chart writes on the objects it installs, and `nodeward uninstall` finds them by. */

export const installedLabels = { "app.kubernetes.io/name": "nodeward" } as const;

/** On the CRDs that the chart installs, and on the namespace that install.yaml makes. */
export const keepLabel = "nodeward.dev/keep";

/** On the chart's CRDs, which outlast everything else of an installation. */
export const installAnnotations = {
  /** The borrowed APIs whose controllers are ours, with commas between. */
  controllers: "nodeward.dev/controllers",
  namespace: "nodeward.dev/namespace",
} as const;

/** On install.yaml's keep policy and its binding, which are enforced for as long as they are being deleted. */
export const keepFinalizer = "nodeward.dev/keep";
