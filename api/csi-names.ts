/** What the hub's claims, the agent's CSI driver and the command line agree on. All of it is stored in clusters. */

export const csiDriverName = "csi.nodeward.dev";

/** The kubelet puts it on the Node, with `labelValueFor` the node's name. A PersistentVolume's affinity requires it. */
export const topologyKey = "topology.nodeward.dev/node";

/** In a PersistentVolume's `csi.volumeAttributes`. Its `csi.volumeHandle` is the LVMLogicalVolume's name. */
export const volumeAttributes = {
  /** The volume's UUID in LVM. No other volume is ever mounted in its place. */
  uuid: "nodeward.dev/uuid",
  /** "true" for a volume that was made empty for this claim. A clone or an adopted volume is never formatted. */
  mayFormat: "nodeward.dev/may-format",
  /** "true" for a volume that has LUKS between it and its pod. */
  encrypted: "nodeward.dev/encrypted",
} as const;
