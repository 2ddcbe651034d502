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
