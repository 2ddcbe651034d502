/**
 * The contract between `nodeward ui` and its page, which ship together. The page subscribes to views over a WebSocket,
 * and is sent each one again when it has changed. Sizes are numbers, since they are only drawn. Times are RFC 3339, and
 * empty where there is none. `null` always means that something is unknown.
 */

/** `busy` is a wait that should pass, or a state that was asked for. */
export type Level = "error" | "warning" | "unknown" | "busy" | "ok";

/** What diagnosis/ says of an object. */
export interface Standing {
  level: Level;
  /** In a word or two. */
  state: string;
  note: string;
}

export interface Row extends Standing {
  /** Unique in its table. For an object, NAMESPACE/NAME or its name. */
  key: string;
}

/** Something that was read, or else why it could not be. */
export interface Known<T> {
  value?: T;
  unknown?: string;
}

export type Freshness = "fresh" | "old" | "none";

export interface ProblemRow extends Row {
  /** As `nodeward why` takes it. */
  object: string;
  node: string;
  since: string;
  fix: string;
}

export interface NodeRow extends Row {
  pool: string;
  zone: string | null;
  version: string;
  volumes: number | null;
  /** The share of its groups that volumes and thin pools have, in percent. */
  allocated: number | null;
  sizeBytes: number | null;
}

export interface Use {
  usedBytes: number;
  /** Of the filesystem. */
  sizeBytes: number;
}

export interface ClaimRow extends Row {
  node: string | null;
  sizeBytes: number;
  pods: string[] | null;
  backup: Freshness | null;
  backupAt: string;
  /** The size of the data in that backup. */
  backupBytes: number;
  /** Such as "Encrypted". */
  protections: string[] | null;
  /** As the kubelet has it. Only rows that are shown have it. */
  use?: Known<Use>;
}

/** A volume, by what would be lost with its node. Its key is its claim, if it has one. */
export interface LossRow extends Row {
  object: string;
  node: string;
  sizeBytes: number;
  backupAt: string;
}

export interface MaintenanceRow extends Row {
  node: string;
  requestor: string;
  reason: string;
  since: string;
  isEnding: boolean;
}

export interface QueueRow extends Row {
  node: string;
  position: number | null;
  notBefore: string;
}

export interface RolloutRow extends Row {
  pool: string;
  revision: number;
  total: number;
  succeeded: number;
  inFlight: number;
  failed: number;
}

export interface WorkRow extends Row {
  name: string;
  node: string;
  objects: number;
  rollout: string;
  since: string;
}

export interface BackupRow extends Row {
  claim: string;
  store: string;
  at: string;
  sizeBytes: number;
  addedBytes: number;
  isRestorable: boolean;
}

export interface Rows {
  problems: ProblemRow;
  nodes: NodeRow;
  claims: ClaimRow;
  losses: LossRow;
  maintenances: MaintenanceRow;
  queue: QueueRow;
  maintenancePolicies: Row & { nodes: number; opensAt: string; closesAt: string };
  rollouts: RolloutRow;
  rolloutNodes: Row & { revision: number | ""; since: string };
  works: WorkRow;
  workObjects: Row & { kind: string; name: string };
  evictions: Row & { node: string; work: string; deadline: string };
  backups: BackupRow;
  backupPolicies: Row & { store: string; schedule: string; claims: number; succeededAt: string; nextAt: string };
  stores: Row & { address: string; checkedAt: string };
  moves: Row & { claim: string; node: string; toNode: string; progress: string; since: string };
}

export type TableName = keyof Rows;

export interface TableQuery {
  table: TableName;
  /** The node, the rollout or the work whose parts are listed. */
  of?: string;
  /** Fields that must have just these values. */
  where?: Record<string, string>;
  search?: string;
  /** A field, after a minus for the other way round. By default the worst come first. */
  sort?: string;
  /** From 1. */
  page?: number;
  size?: number;
}

export interface TablePage<T = Row> {
  rows: T[];
  /** How many match. */
  total: number;
  page: number;
  pages: number;
  /** Why there may be more than these. */
  unknown: string[];
}

export interface Session {
  cluster: string;
  readOnly: boolean;
  /** It changes every ten seconds, so that a page which hears nothing knows that it is cut off. */
  beat: number;
  /** Set while what is shown is only what was last seen. */
  stale?: { since: string; why: string };
  /** The flags that make a copied command reach this cluster. */
  flags: { nodeward: string; kubectl: string };
  errors: number;
  warnings: number;
}

export interface MapCell {
  pool: string;
  zone: string | null;
  counts: Partial<Record<Level, number>>;
  total: number;
  /** The worst first. A large cell has only some. */
  nodes: Pick<Row, "key" | "level" | "state">[];
}

/** `usedBytes`, `promisedBytes` and `freeBytes` add up to `sizeBytes`. */
export interface Space {
  name: string;
  sizeBytes: number;
  usedBytes: number;
  promisedBytes: number;
  freeBytes: number;
  /** Promised to thin volumes beyond the size of their pools. */
  overBytes: number;
}

export interface Overview {
  /** Those of one kind and reason share a row. */
  problems: (ProblemRow & { alike: number })[];
  moreProblems: number;
  /** Why there may be further problems. */
  unknown: string[];
  nodes: Known<{ counts: MapCell["counts"]; total: number; cells: MapCell[]; moreCells: number }>;
  capacity: Known<{ total: Space; pools: Space[] }>;
  backups: Known<Record<Freshness, number>>;
  underWay: { maintenances: MaintenanceRow[]; rollouts: RolloutRow[]; more: number; unknown: string[] };
}

export interface Block extends Pick<Standing, "level" | "state"> {
  name: string;
  sizeBytes: number;
  /** As `nodeward why` takes it. Empty for several small ones that are drawn as one. */
  object: string;
}

export interface GroupLayout extends Standing {
  name: string;
  vgName: string;
  sizeBytes: number;
  freeBytes: number;
  disks: Block[];
  /** Its thick volumes and snapshots. */
  volumes: Block[];
  pools: { name: string; sizeBytes: number; usedBytes: number; promisedBytes: number; volumes: Block[] }[];
}

export interface NodeView {
  row: NodeRow;
  groups: Known<GroupLayout[]>;
  /** The disks that are in no group. */
  spares: Known<(Block & { note: string })[]>;
  /** Of the volumes, those with no backup and those with one. */
  loss: Known<{ whole: number; wholeBytes: number; partly: number; snapshots: number | null }>;
}

export interface Moment {
  kind: "Backup" | "Snapshot";
  name: string;
  at: string;
  level: Level;
}

export interface ClaimView {
  row: ClaimRow;
  volume: string;
  storageClass: string;
  createdAt: string;
  policies: string[] | null;
  timeline: Moment[];
  /** Why the timeline may lack some. */
  unknown: string[];
}

export interface RolloutView {
  row: RolloutRow;
  steering: Known<{ isPaused: boolean; step: string; isPromotable: boolean; warnings: string[] }>;
}

export interface CalendarView {
  windows: { policies: string[]; nodes: number; opensAt?: string; closesAt?: string }[];
  freezes: { policy: string; name?: string; start: string; end: string }[];
  problems: string[];
}

export interface ChainLink {
  object: string;
  state: string;
  troubles: Standing[];
  details: string[];
  because: ChainLink[];
}

export interface WhyView {
  chain: ChainLink;
  causes: (Standing & { object: string; fix: string })[];
  unknown: string[];
}

/** What each view is asked with, and what it gives. */
export interface Views {
  session: [null, Session];
  overview: [null, Overview];
  table: [TableQuery, TablePage];
  node: [string, Known<NodeView>];
  claim: [string, Known<ClaimView>];
  rollout: [string, Known<RolloutView>];
  work: [string, Known<WorkRow>];
  calendar: [null, Known<CalendarView>];
  why: [string, Known<WhyView>];
}

export type ViewName = keyof Views;

/** The page sends the whole list of what it shows, each as the JSON of `[view, argument]`. That text names the answer. */
export type Subscriptions = string[];
export type Push = { subscription: string; value?: unknown; error?: string };

export type Action =
  | { type: "startMaintenance"; node: string; reason?: string }
  | { type: "finishMaintenance"; node: string; requestor: string }
  | { type: "pauseRollout" | "resumeRollout" | "promoteRollout"; rollout: string }
  | { type: "backUp"; claim: string; store?: string }
  | { type: "restore"; backup: string; newClaim: string }
  | { type: "move"; claim: string; toNode?: string };

/** The answer to `POST forecast` with an action. `POST confirm` with its `id` carries it out, once. */
export interface Forecast {
  id: string;
  /** What the command prints for it. */
  text: string;
  /** The command that does the same. */
  command: string;
}
