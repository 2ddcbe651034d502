// TRANSITIONAL: use stream.ts and generated/agent.ts.
export type { FilesystemStatus, FilesystemStatusFilesystem as Filesystem } from "./generated/agent.ts";
export { filesystemsKind, filesystemsName, maxFilesystems } from "./stream.ts";
