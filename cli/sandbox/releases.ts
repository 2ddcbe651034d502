export const kubernetesVersion = "1.34.3";
const etcdVersion = "3.6.5";
const grpcurlVersion = "1.9.3";

export interface Release {
  /** Of a gzipped tar file. */
  url: string;
  algorithm: "sha256" | "sha512";
  checksum: string;
  /** The programs' paths in the archive. */
  members: string[];
}

const architectures = {
  x64: {
    goName: "amd64",
    grpcurlName: "x86_64",
    kubernetes:
      "6dacc62cf3def4873c680bd308fa88eb0ee857e4ca4e19723921172f7e6d4f7f774ea7742d59fa051807856896affb4fe86e55fc2612e2c3f729e5e10cde3200",
    etcd: "66bad39ed920f6fc15fd74adcb8bfd38ba9a6412f8c7852d09eb11670e88cac3",
    grpcurl: "a926b62a85787ccf73ef8736b3ae554f1242e39d92bb8767a79d6dd23b11d1d5",
  },
  arm64: {
    goName: "arm64",
    grpcurlName: "arm64",
    kubernetes:
      "788e89509219b22e08ec436bc4ba39ccf47237b78253bdb26b1d2287c22d2edabacb8f2102d657fd259e3c7d2d2b671ba33ca60383beabd480873bcc30773d7b",
    etcd: "7010161787077b07de29b15b76825ceacbbcedcb77fe2e6832f509be102cab6b",
    grpcurl: "b20a00c1cb82ab81ec32696766d4076e99b4cb5ca0823a71767ba64dbea0f263",
  },
};

/** The makers' own archives. Kubernetes publishes its servers for Linux only. */
export function officialReleases(platform: string, arch: string): Release[] {
  if (platform !== "linux" || (arch !== "x64" && arch !== "arm64")) return [];
  const { goName, grpcurlName, ...checksums } = architectures[arch];
  const etcd = `etcd-v${etcdVersion}-linux-${goName}`;
  const grpcurl = `grpcurl_${grpcurlVersion}_linux_${grpcurlName}`;
  const kubernetes = (...names: string[]): Release => ({
    url: `https://dl.k8s.io/v${kubernetesVersion}/kubernetes-server-linux-${goName}.tar.gz`,
    algorithm: "sha512",
    checksum: checksums.kubernetes,
    members: names.map((name) => `kubernetes/server/bin/${name}`),
  });
  return [
    kubernetes("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"),
    {
      url: `https://github.com/etcd-io/etcd/releases/download/v${etcdVersion}/${etcd}.tar.gz`,
      algorithm: "sha256",
      checksum: checksums.etcd,
      members: [`${etcd}/etcd`],
    },
    {
      url: `https://github.com/fullstorydev/grpcurl/releases/download/v${grpcurlVersion}/${grpcurl}.tar.gz`,
      algorithm: "sha256",
      checksum: checksums.grpcurl,
      members: ["grpcurl"],
    },
    // Only tests need these.
    kubernetes("kube-proxy", "kubelet"),
  ];
}

import { createHash } from "node:crypto";
import { createWriteStream } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { messageOf } from "../../kube/log.ts";
import { run } from "./run.ts";

export interface Progress {
  /** Told of slow steps. */
  progress: (message: string) => void;
  signal?: AbortSignal;
}

const progressStepBytes = 50 * 2 ** 20;

/** Unpacks the release's programs under `dir`, once the whole archive has matched its checksum. */
export async function unpackRelease(release: Release, dir: string, options: Progress): Promise<void> {
  const { url, algorithm, checksum, members } = release;
  const archive = join(dir, "archive.tar.gz");
  options.progress(`Downloading ${url}`);
  const found = await download(release, archive, options).catch((error: Error) => {
    throw new Error(`cannot download ${url}: ${messageOf(error.cause ?? error)}`, { cause: error });
  });
  if (found !== checksum) throw new Error(`${url} has ${algorithm} ${found}, but ${checksum} is pinned`);
  await run("tar", ["-xzf", archive, "--no-same-owner", "-C", dir, ...members], { timeoutMs: 600_000 });
}

/** Gives the checksum. `fetch` itself gives up on a server that is silent for five minutes. */
async function download({ url, algorithm }: Release, file: string, { progress, signal }: Progress): Promise<string> {
  const response = await fetch(url, { signal });
  if (!response.ok || !response.body) {
    await response.body?.cancel();
    throw new Error(`HTTP ${response.status}`);
  }
  const hash = createHash(algorithm);
  async function* hashed(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    let receivedBytes = 0;
    for await (const chunk of chunks) {
      hash.update(chunk);
      receivedBytes += chunk.length;
      if (receivedBytes % progressStepBytes < chunk.length) progress(`  ${Math.floor(receivedBytes / 2 ** 20)} MiB`);
      yield chunk;
    }
  }
  await pipeline(hashed(response.body), createWriteStream(file));
  return hash.digest("hex");
}
