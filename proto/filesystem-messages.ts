/** The messages of filesystem.proto. A node reports one item of this kind, under this name. */

export const filesystemsKind = "Filesystems";
export const filesystemsName = "mounted";
export const maxFilesystems = 64;

/** Sizes are in decimal, since they have 64 bits. */
export interface Filesystem {
  source: string;
  mountPoint: string;
  sizeBytes: string;
  usedBytes: string;
  availableBytes: string;
}

export interface FilesystemStatus {
  mounted: Filesystem[];
  unknown: string;
}
