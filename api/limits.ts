export const limits = {
  workBytes: 500 * 1024,
  manifestsPerWork: 500,
  nestingLevels: 100,
  /** Works, and separately volumes. */
  itemsPerNode: 10_000,
  nodesPerHub: 5000,
  /** Of a volume that is backed up or moved. */
  copiedVolumeBytes: 64n * 2n ** 40n,
} as const;
