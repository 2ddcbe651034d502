/**
 * For each alert, series with a value for each minute: some under which it fires after `minutes` and no sooner, and
 * some close to them under which it never does.
 */
interface AlertCase {
  minutes: number;
  fires: Record<string, number | string>;
  quiet: Record<string, number | string>;
  labels?: Record<string, string>;
  summary: string;
}

const instance = "node-1";
const group = { instance, volume_group: "data" };
const pool = { ...group, thin_pool: "pool" };

function of(metric: string, labels: Record<string, string> = {}): string {
  const pairs = Object.entries(labels).map(([name, value]) => `${name}="${value}"`);
  return `nodeward_${metric}{${pairs.join(",")}}`;
}

/** An alert on one series that is above 0. */
function onCount(minutes: number, series: string, summary: string, labels = {}): AlertCase {
  return { minutes, fires: { [series]: 2 }, quiet: { [series]: 0 }, labels, summary };
}

function mirrorsIn(present: string) {
  const states = ["InSync", "Scrubbing", "Degraded", "Rebuilding", "Mismatches", "NotMirrored"];
  return Object.fromEntries(
    states.map((state) => [of("agent_mirror_state", { ...group, state }), +(state === present)]),
  );
}

const fullGroup = {
  [of("agent_volume_group_size_bytes", group)]: 100,
  [of("agent_volume_group_free_bytes", group)]: 9,
};
const poolSize = { [of("agent_thin_pool_size_bytes", pool)]: 1000 };
const timeouts = of("storage_commands_total", { instance, result: "Timeout" });

export const alertCases: Record<string, AlertCase> = {
  NodewardNoLeader: {
    minutes: 2,
    fires: { [of("hub_leader", { instance: "a" })]: 0, [of("hub_leader", { instance: "b" })]: 0 },
    quiet: { [of("hub_leader", { instance: "a" })]: 0, [of("hub_leader", { instance: "b" })]: 1 },
    summary: "No hub is leading, so no change reaches any node.",
  },
  NodewardAgentsDisconnected: onCount(
    15,
    of("hub_nodes", { state: "Disconnected" }),
    "2 nodes have no stream to the hub.",
  ),
  NodewardCertificateExpiring: {
    minutes: 15,
    fires: { [of("hub_certificate_expiry_timestamp_seconds")]: 6 * 86_400 },
    quiet: { [of("hub_certificate_expiry_timestamp_seconds")]: 8 * 86_400 },
    summary: "The hub's certificate ends within a week.",
  },
  NodewardWatchBroken: onCount(10, of("watches_broken", { instance, resource: "pods" }), "node-1 cannot watch pods.", {
    instance,
    resource: "pods",
  }),
  NodewardReconcileFailing: onCount(
    15,
    of("queue_failing", { instance, queue: "works" }),
    "node-1 keeps failing on 2 objects in queue works.",
    { instance, queue: "works" },
  ),
  NodewardEvictionPending: onCount(
    5,
    of("hub_evictions", { state: "Counting" }),
    "2 works are missing, and their objects will be deleted.",
  ),
  NodewardEvictionsHeld: onCount(
    1,
    of("hub_evictions", { state: "Held" }),
    "The brake holds 2 evictions: most works have gone missing at once.",
  ),
  NodewardStorageUnreadable: {
    minutes: 5,
    fires: { [of("agent_storage_ready", { instance })]: 0 },
    quiet: { [of("agent_storage_ready", { instance })]: 1 },
    labels: { instance },
    summary: "node-1 cannot read its disks or LVM.",
  },
  NodewardStorageCommandsHang: {
    minutes: 3,
    fires: { [timeouts]: "0 0 0 1" },
    quiet: { [timeouts]: 4 },
    labels: { instance },
    summary: "Storage commands on node-1 pass their deadline.",
  },
  NodewardVolumeFailed: onCount(
    5,
    of("agent_volumes", { instance, phase: "Failed" }),
    "2 volumes on node-1 are lost, or cannot be made or used.",
    { instance, phase: "Failed" },
  ),
  NodewardVolumeLost: onCount(1, of("hub_lost_volumes"), "The data of 2 volumes is not on their nodes."),
  NodewardClaimWaiting: onCount(
    15,
    of("hub_waiting_claims", { awaits: "Volume" }),
    "2 claims are held up, and wait for their Volume.",
    { awaits: "Volume" },
  ),
  NodewardVolumeGroupNotReady: onCount(
    15,
    of("hub_volume_groups", { phase: "NotReady" }),
    "2 volume groups take no volumes.",
  ),
  NodewardVolumeGroupNearlyFull: {
    minutes: 30,
    fires: fullGroup,
    quiet: { ...fullGroup, ...poolSize },
    labels: group,
    summary: "Group data on node-1 has under 10% free.",
  },
  NodewardThinPoolNearlyFull: {
    minutes: 5,
    // Use is rounded down, so 80% can read a little under.
    fires: { ...poolSize, [of("agent_thin_pool_used_bytes", pool)]: 799 },
    quiet: { ...poolSize, [of("agent_thin_pool_used_bytes", pool)]: 790 },
    labels: pool,
    summary: "Thin pool data/pool on node-1 is 80% full.",
  },
  NodewardThinPoolRefusing: {
    minutes: 1,
    fires: { [of("agent_thin_pool_ready", pool)]: 0 },
    quiet: { [of("agent_thin_pool_ready", pool)]: 1 },
    labels: pool,
    summary: "Thin pool data/pool on node-1 is about to fail writes.",
  },
  NodewardMirrorDegraded: {
    minutes: 2,
    fires: mirrorsIn("Degraded"),
    quiet: mirrorsIn("Rebuilding"),
    labels: group,
    summary: "A mirror in group data on node-1 depends on one disk.",
  },
  NodewardMirrorMismatches: {
    minutes: 5,
    fires: mirrorsIn("Mismatches"),
    quiet: mirrorsIn("Scrubbing"),
    labels: group,
    summary: "The legs of a mirror in group data on node-1 differ.",
  },
  NodewardMaintenanceStuck: onCount(
    120,
    of("hub_maintenances", { phase: "Draining" }),
    "Some NodeMaintenance has been in phase Draining throughout two hours.",
    { phase: "Draining" },
  ),
  NodewardRolloutHalted: {
    minutes: 5,
    fires: { [of("hub_rollouts", { state: "Halted" })]: 2 },
    quiet: { [of("hub_rollouts", { state: "Halted" })]: 0, [of("hub_rollouts", { state: "UnderWay" })]: 2 },
    summary: "2 rollouts have stopped because nodes failed.",
  },
  NodewardBackupFailed: onCount(
    5,
    of("hub_backup_claims", { state: "Failed" }),
    "The newest backup of some claim has failed.",
  ),
  NodewardBackupOverdue: onCount(
    5,
    of("hub_backup_claims", { state: "Overdue" }),
    "Some claim has no recent good backup.",
  ),
  NodewardBackupDamaged: onCount(5, of("hub_backups", { state: "Damaged" }), "A check has left some backup Damaged.", {
    state: "Damaged",
  }),
  NodewardBackupStoreNotReady: onCount(
    15,
    of("hub_backup_stores", { state: "NotReady" }),
    "A BackupStore cannot be used.",
  ),
  NodewardBackupPolicyNotReady: onCount(
    60,
    of("hub_backup_policies", { state: "NotReady" }),
    "A BackupPolicy backs nothing up.",
  ),
  NodewardRebootStopped: onCount(
    5,
    of("hub_reboots", { state: "Overdue" }),
    "A rebooted node or its pinned pods have not come back, and no other node is rebooted.",
  ),
  NodewardMaintenancePolicyBroken: onCount(
    30,
    of("hub_maintenance_policies", { state: "QueryFailed" }),
    "A MaintenancePolicy admits nothing because of QueryFailed.",
    { state: "QueryFailed" },
  ),
};
