import type { CertificateFiles } from "../../cli/sandbox/certificates.ts";
import { Daemon } from "../../cli/sandbox/daemon.ts";
import { findPrograms } from "../../cli/sandbox/programs.ts";
import { startS3Server } from "../../cli/sandbox/s3-server.ts";
import { atEnd, scratchDirectory } from "./clean-up.ts";

export type TestS3 = Awaited<ReturnType<typeof startS3>>;

const search = { env: process.env, progress: console.error };

/** The path of the restic release that the images ship. */
export async function resticProgram(): Promise<string> {
  return (await findPrograms(["restic"], search)).restic;
}

/** A real S3 server on loopback, with an empty bucket. Address it by path; any region will do. */
export async function startS3({ tls }: { tls?: CertificateFiles } = {}) {
  const { weed } = await findPrograms(["weed"], search);
  const dir = await scratchDirectory();
  const stop = atEnd(() => new Daemon(dir, "s3").kill());
  const { access, daemon, start } = await startS3Server({ dir, program: weed, tls });
  return {
    ...access,
    /** With SIGKILL. `start` brings it back at the same address, with its objects. */
    kill: () => daemon.kill(),
    start,
    /** Also done at the end of the run. */
    stop,
  };
}

let shared: Promise<TestS3> | undefined;

/** One for the whole run. Use a prefix of your own in it, and do not kill it. */
export function sharedS3(): Promise<TestS3> {
  shared ??= startS3();
  return shared;
}
