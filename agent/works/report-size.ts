import { finding, truncate } from "../../api/conditions.ts";
import type { ManifestReport } from "../../proto/work-messages.ts";

/** A work's spec and status share one etcd value of 1.5 MiB, beside kubectl's copy of the spec and managed fields. */
const statusBytes = 512 * 1024;
/** What the hub adds to a condition or a value. */
const overheadBytes = 80;

const feedbackDropped = finding(
  "StatusFeedbackSynced",
  false,
  "StatusFeedbackSyncFailed",
  "past the status limit of 512 KiB",
);

function bytesOf(report: ManifestReport): number {
  return (
    Buffer.byteLength(JSON.stringify(report)) + overheadBytes * (report.conditions.length + report.feedback.length)
  );
}

/** What every manifest keeps: its three standard conditions, in few words. */
function shortened(report: ManifestReport): ManifestReport {
  const conditions = report.conditions
    .filter(({ reason }) => !reason.startsWith("ConditionRule"))
    .map((each) => (each.type === feedbackDropped.type && report.feedback.length > 0 ? feedbackDropped : each))
    .map((each) => ({ ...each, message: truncate(each.message, 100) }));
  return { ...report, conditions, feedback: [] };
}

/** Shortens the largest reports until all fit. */
export function fitReports(reports: readonly ManifestReport[]): ManifestReport[] {
  const sized = reports.map((report) => ({ report, bytes: bytesOf(report) }));
  let total = sized.reduce((sum, { bytes }) => sum + bytes, 0);
  for (const each of total > statusBytes ? sized.toSorted((a, b) => b.bytes - a.bytes) : []) {
    if (total <= statusBytes) break;
    each.report = shortened(each.report);
    total += bytesOf(each.report) - each.bytes;
  }
  return sized.map(({ report }) => report);
}
