/** Percents of a pool's data or metadata. A full pool stalls writes, then fails them, and damages filesystems. */
export const poolWarnsAt = 80;
export const poolRefusesAt = 90;
/** Temporary snapshots are removed, and volumes are filled no further. */
export const poolRecallsAt = 95;
