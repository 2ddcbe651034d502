import { parse, stringify } from "yaml";
import { startControlPlane, type TestControlPlane } from "../support/control-plane.ts";
import { standInCrd } from "../support/stand-in-crd.ts";
import { type Block, examplesOf, pageNamed } from "./pages.ts";
import { quoted, type Reader } from "./reader.ts";
import { builderAndRegistry } from "./registry.ts";
import { leftoverFilesystem, usedSpareDisk } from "./used-disks.ts";

/** What an example takes for granted, and what it should bring about. One with no setting only has to succeed. */
export interface Setting {
  page: string;
  has: string;
  /** Makes what a sandbox lacks, and gives the shell lines that lead to it. */
  arrange?: (reader: Reader) => Promise<string>;
  /** Shell lines that run first, in the same shell. */
  before?: string;
  files?: Record<string, string>;
  /** Puts something real in the place of a made-up name, or a whole object around a fragment. */
  complete?: (text: string) => string;
  input?: string;
  /** For an example that does not end by itself. */
  until?: RegExp;
  /** Shell lines that run last. */
  after?: string;
  /** In the output of the example and of the lines around it. */
  prints?: RegExp;
}

function role(rules): string {
  return stringify({ apiVersion: "rbac.authorization.k8s.io/v1", kind: "Role", metadata: { name: "example" }, rules });
}

function workWith(fields): string {
  const work = parse(examplesOf(pageNamed("manifest-work"))[0].text);
  return stringify({ ...work, spec: { ...work.spec, ...fields } });
}

const missingWork = `
  sed s/hello/lost/ manifests/examples/work.yaml | kubectl apply -f -
  kubectl -n node-1 annotate manifestwork lost nodeward.dev/eviction-grace-period=1h
  kubectl -n node-1 wait manifestwork/lost --for condition=Applied
  kubectl -n node-1 patch manifestwork lost --type merge -p '{"metadata":{"finalizers":null}}'
  kubectl -n node-1 delete manifestwork lost
  record=$(kubectl get appliedmanifestworks -o jsonpath='{.items[?(@.spec.manifestWorkName=="lost")].metadata.name}')
  kubectl wait "appliedmanifestwork/$record" --for 'jsonpath={.status.evictionStartTime}'`;

/** No machine is reached: all that the script can see of the upgrade is a new boot ID. */
const rebootingSsh = `
  ssh() { kubectl patch node "$1" --subresource status -p '{"status":{"nodeInfo":{"bootID":"upgraded"}}}'; }`;

/** Argo CD itself is in no package. This is its settings' ConfigMap, and its kind, with no schema. */
const argoStandIn = stringify({
  apiVersion: "v1",
  kind: "List",
  items: [
    { apiVersion: "v1", kind: "Namespace", metadata: { name: "argocd" } },
    {
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: { name: "argocd-cm", namespace: "argocd" },
      data: { own: "kept" },
    },
    standInCrd({
      group: "argoproj.io",
      version: "v1alpha1",
      kind: "Application",
      plural: "applications",
      namespaced: true,
    }),
  ],
});

const claimToMove = [
  { apiVersion: "v1", kind: "Namespace", metadata: { name: "shop" } },
  { apiVersion: "storage.k8s.io/v1", kind: "StorageClass", metadata: { name: "any" }, provisioner: "csi.nodeward.dev" },
  {
    apiVersion: "v1",
    kind: "PersistentVolumeClaim",
    metadata: { name: "data-db-0", namespace: "shop" },
    spec: { storageClassName: "any", accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "8Mi" } } },
  },
]
  .map((object) => stringify(object))
  .join("---\n");

let bare: Promise<TestControlPlane> | undefined;

/** The sandbox has Nodeward's namespace and kinds already. */
async function clusterOfItsOwn(): Promise<string> {
  bare ??= startControlPlane({ bare: true });
  return `export KUBECONFIG=${quoted((await bare).kubeconfig)}`;
}

const settings: Setting[] = [
  { page: "start", has: "sandbox up", prints: /node-3 +True/ },
  { page: "start", has: "nodeward why", prints: /Problems: 1 error.*Cause: node\/node-1: Disconnected/s },
  { page: "start", has: "maintenance start", prints: /node-2 +Ready,SchedulingDisabled/ },
  { page: "adopt-volumes", has: "annotate llv", after: "kubectl annotate llv --all nodeward.dev/adopt-" },
  {
    page: "replace-a-disk",
    has: "disk wipe",
    arrange: usedSpareDisk,
    before: `kubectl wait "bd/$disk" --for 'jsonpath={.status.consumable}=false' --timeout 90s`,
    complete: (text) => text.replace(/dev-\S+/, '"$disk"'),
    input: "y\n",
    after: `kubectl wait "bd/$disk" --for 'jsonpath={.status.consumable}=true'`,
    prints: /holds data at its start or end.*is wiped/s,
  },
  {
    page: "upgrade-kernels",
    has: "kernel-upgrade.yaml",
    before: "kubectl label node node-1 tier=db --overwrite",
    // A sandbox runs no pod, so nothing is installed.
    after: "kubectl delete -f manifests/examples/kernel-upgrade.yaml",
    prints: /open now +never .* kernel-upgrade/,
  },
  {
    page: "maintenance-policy",
    has: "maintenance calendar",
    before: "kubectl label node node-1 env=production",
    after: "kubectl label node node-1 env-",
  },
  { page: "sandbox", has: " lvs", prints: /database +sandbox_/ },
  { page: "sandbox", has: "NODEWARD_HUB_ID", prints: /The hub is serving/ },
  { page: "applied-manifest-work", has: "get appliedmanifestworks", prints: /-hello/ },
  {
    page: "eviction",
    has: "appliedmanifestwork NAME",
    before: missingWork,
    complete: (text) => text.replace("NAME", '"$record"'),
    after: "kubectl wait configmap/lost --for delete",
  },
  { page: "eviction", has: "evictions confirm", prints: /holds no eviction/ },
  {
    page: "block-device",
    has: "groups.yaml",
    files: { "groups.yaml": examplesOf(pageNamed("lvm-volume-group"))[0].text },
    prints: /LVMVolumeGroup node-1-fast/,
  },
  {
    page: "repair-a-volume",
    has: "lvchange",
    before: `export LVM_SYSTEM_DIR=$(jq -r '.nodes[0].lvmSystemDir' .sandbox/sandbox.json)
      group=$(jq -r '.nodes[0].vgName' .sandbox/sandbox.json)`,
    complete: (text) => text.replace("GROUP/VOLUME", '"$group/database"'),
    after: "lvs --options lv_tags",
    prints: /nodeward.dev\/content=ext4/,
  },
  {
    page: "repair-a-volume",
    has: "wipefs",
    arrange: leftoverFilesystem,
    complete: (text) => text.replaceAll("/dev/GROUP/VOLUME", '"$device"'),
    after: 'wipefs "$device"; od -N 4096 "$device"',
    prints: /erased .*\(ext4\).*\n0000000( 000000){8}\n\*\n0010000\n$/,
  },
  {
    page: "high-availability",
    has: "get lease",
    before: "nodeward sandbox stop hub; NODEWARD_LEADER_ELECT=true nodeward sandbox start hub",
    prints: /^nodeward-hub +\S+ +\S+$/m,
  },
  {
    page: "images",
    has: "docker push",
    arrange: builderAndRegistry,
    complete: (text) => text.replaceAll("registry.example.com", "$registry"),
    after: `buildah rmi --all
      for image in $(sed -n "s|.*image: nodeward-|$registry/nodeward-|p" manifests/install.yaml); do
        buildah inspect --type image --format '{{.OCIv1.Config.Cmd}}' "$(docker pull --quiet "$image")"
      done`,
    prints: /\[agent\]\s*\[hub\]/,
  },
  {
    page: "install",
    has: "helm install",
    arrange: clusterOfItsOwn,
    after: "kubectl -n apps get rolebindings",
    prints: /STATUS: deployed.*nodeward-agent/s,
  },
  {
    page: "install",
    has: "helm upgrade",
    arrange: clusterOfItsOwn,
    after: "kubectl -n nodeward-system get deployments -o wide",
    prints: /REVISION: 2.*registry.example.com\/nodeward-hub/s,
  },
  {
    page: "install",
    has: "argocd-cm",
    files: { "argo.yaml": argoStandIn },
    before: "kubectl create -f argo.yaml; kubectl wait crd/applications.argoproj.io --for condition=Established",
    after: "kubectl -n argocd get configmap/argocd-cm application/nodeward -o yaml",
    prints: /own: kept.*health.nodeward.dev_NodePool.*path: manifests\/chart/s,
  },
  { page: "install", has: "-n apps", before: "kubectl create namespace apps" },
  {
    page: "lvm-logical-volume",
    has: "wait llv/orders",
    // The page's volume is thin, and the sandbox has no disk for its pool.
    before: "kubectl delete llv orders; sed s/database/orders/ manifests/examples/volume.yaml | kubectl apply -f -",
  },
  {
    page: "retire-a-node",
    has: "retire node-1 --wait",
    input: "y\n",
    after: "kubectl get nodeagents",
    prints: /Deleted/,
  },
  {
    page: "retire-a-node",
    has: "--volume-policy Move",
    input: "y\n",
    before: "nodeward retire node-1 --cancel; kubectl wait nodeagent/node-1 --for condition=Connected",
    // The database's claim is there, and fits no other node. test/cli/volume-move.slow.test.ts has a fleet with room.
    complete: (text) => `${text.trimEnd()} || echo "ended with $?"`,
    prints: /lacks the room for 1 claim of node-1.*nothing was changed.*ended with 1/s,
  },
  {
    page: "move-a-volume",
    has: "--dry-run",
    files: { "claim.yaml": claimToMove },
    before: `kubectl apply -f claim.yaml; kubectl -n shop wait pvc/data-db-0 --for 'jsonpath={.status.phase}=Bound'`,
  },
  { page: "move-a-volume", has: "data-db-0 --wait", prints: /Moved: / },
  { page: "move-a-volume", has: "--from", prints: /Moved: |no claims/ },
  {
    page: "volume-move",
    has: "kind: VolumeMove",
    after:
      "kubectl -n shop wait volumemove/off-node-1 --for condition=Ready --timeout 90s; kubectl -n shop delete pvc data-db-0",
  },
  {
    page: "retire-a-node",
    has: "--release-claims",
    before: "nodeward sandbox stop node-2",
    complete: (text) => text.replace("node-1", "node-2"),
    input: "y\n",
    after: "kubectl get nodeagent node-2",
    prints: /Forced/,
  },
  {
    page: "node-maintenance",
    has: "kind: NodeMaintenance",
    after: "kubectl wait nodemaintenance/node-1-kernel --for condition=Ready",
  },
  {
    page: "node-maintenance",
    has: "cordoned-by-",
    after: `kubectl delete nodemaintenance node-1-kernel; kubectl get node node-1; kubectl uncordon node-1
      kubectl -n nodeward-system delete maintenanceoperatorconfig default`,
    prints: /SchedulingDisabled/,
  },
  {
    page: "upgrade-kernels",
    has: "maintenance plan",
    before: `kubectl run cache --image none --overrides '{"spec":{"nodeName":"node-1"}}'`,
    after: "kubectl delete pod cache",
    prints: /admitted at once/,
  },
  {
    page: "upgrade-kernels",
    has: "ssh ",
    before: rebootingSsh,
    after: "kubectl get nodes -o jsonpath='{range .items[*]}{.status.nodeInfo.bootID}{.spec.unschedulable},{end}'",
    prints: /(upgraded,){3}/,
  },
  {
    page: "node-rollout",
    has: "kind: NodeRollout",
    before: "kubectl label node node-1 --overwrite tier=db topology.kubernetes.io/zone=north",
  },
  {
    page: "node-rollout",
    has: "rollout status",
    before: `kubectl patch noderollout settings --type merge -p '{"spec":{"strategy":{"minSuccessTime":"0s"}}}'`,
    after: "kubectl get configmap settings-node-1 -o yaml",
    prints: /zone: north/,
  },
  {
    page: "run-a-database",
    has: "label bd",
    prints: /It would take 1 of/,
  },
  {
    page: "run-a-database",
    has: "PodScheduled",
    prints: /Status: +Bound.*selected-node: node-1.*Capacity: +20Gi/s,
  },
  {
    page: "run-a-database",
    has: "patch pvc",
    after: `volume=$(kubectl get pvc data-postgres-0 -o jsonpath='{.spec.volumeName}')
      kubectl wait "pv/$volume" --for 'jsonpath={.spec.capacity.storage}=40Gi'`,
  },
  {
    page: "hub-and-agent",
    has: "--server-side",
    // The sandbox has installed them already, and a second manager would conflict with it.
    complete: (text) => text.replace("--server-side", "--server-side --field-manager nodeward-sandbox"),
  },
  { page: "hub-and-agent", has: "create token", before: "NODE=node-1", after: "[ -s token ]" },
  { page: "connecting", has: "rules:", complete: (text) => role(parse(text).rules) },
  { page: "status-service", has: "/Watch", until: /"complete_?[kK]inds"/, prints: /SERVING.*node-1.*hello.*database/s },
  { page: "work-rules", has: "manifestConfigs:", complete: (text) => workWith(parse(text)) },
  { page: "work-rules", has: "execute-as", complete: (text) => role(parse(text)) },
];

export function settingFor({ page, text }: Block): Partial<Setting> {
  return settings.find((each) => page === pageNamed(each.page) && text.includes(each.has)) ?? {};
}

export function unusedSettings(blocks: Block[]): Setting[] {
  return settings.filter((setting) => !blocks.some((block) => settingFor(block) === setting));
}
