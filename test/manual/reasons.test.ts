import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { pages, proseOf } from "./pages.ts";

/** By the kind that a table's comment names, as in `<!-- reasons: NodePool -->`, its export of api/reasons/. */
const exportsByKind = {
  NodeAgent: "nodeConditions",
  NodePool: "poolConditions",
  NodeMaintenance: "maintenanceConditions",
  MaintenanceOperatorConfig: "maintenanceConfigConditions",
  MaintenancePolicy: "policyConditions",
  NodeMaintenanceUnderPolicy: "requestPolicyConditions",
  NodeRollout: "rolloutConditions",
  ManifestWork: "workConditions",
  Manifest: "manifestConditions",
  BlockDevice: "deviceConditions",
  LVMVolumeGroup: "groupConditions",
  LVMLogicalVolume: "volumeConditions",
  VolumeMove: "moveConditions",
  PersistentVolumeClaim: "claimConditions",
  BackupStore: "storeConditions",
  BackupPolicy: "backupPolicyConditions",
  VolumeBackup: "backupConditions",
  Restore: "restoreConditions",
};
/** The first only travels on the stream, and the second is a part of each kind that does. */
const ofNoKind = ["acknowledgementConditions", "deliveryConditions"];

const modules = await Promise.all(readdirSync("api/reasons").map((file) => import(`../../api/reasons/${file}`)));
const declarations = Object.assign({}, ...modules);

const tables = pages
  .flatMap((page) => [...proseOf(page).matchAll(/^<!-- reasons: (.*) -->\n\n\|.*\n\|.*\n((?:\|.*\n)+)/gm)])
  .map(([, kinds, rows]) => ({ kinds: kinds.split(" "), rows: rows.trimEnd().split("\n") }));

/** An empty first cell repeats the one above. */
function reasonsIn(rows: string[]): string[] {
  const codeIn = (cell) => [...cell.matchAll(/`([^`]+)`/g)].map(([, code]) => code);
  let type: string;
  return rows.flatMap((row) => {
    const [, types, reasons] = row.split("|");
    type = codeIn(types)[0] ?? type;
    return codeIn(reasons).map((reason) => `${type}: ${reason}`);
  });
}

describe("the manual's tables of reasons", () => {
  for (const [kind, name] of Object.entries(exportsByKind)) {
    it(`have just those that ${kind} declares`, () => {
      const listed = tables.filter(({ kinds }) => kinds.includes(kind)).flatMap(({ rows }) => reasonsIn(rows));
      const declared = Object.values(declarations[name]).flatMap(({ type, reasons }) =>
        reasons.map((reason) => `${type}: ${reason}`),
      );
      const notListed = declared.filter((each) => !listed.includes(each));
      const notDeclared = listed.filter((each) => !declared.includes(each));
      assert.deepEqual({ notListed, notDeclared }, { notListed: [], notDeclared: [] });
    });
  }

  it("cover every kind, and no other", () => {
    assert.deepEqual(new Set(tables.flatMap(({ kinds }) => kinds)), new Set(Object.keys(exportsByKind)));
    assert.deepEqual(
      new Set(Object.keys(declarations).filter((name) => name.endsWith("Conditions"))),
      new Set([...Object.values(exportsByKind), ...ofNoKind]),
    );
  });
});
