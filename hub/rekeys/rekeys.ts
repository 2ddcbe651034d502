/** Carries what `nodeward volume rekey` asks to a volume's node, and the answer back. It can read no passphrase: see api/rekey.ts. */

import type { LvmLogicalVolume } from "../../api/kinds/lvm-logical-volume.ts";
import { type RekeyAnswer, rekeyAnnotations } from "../../api/rekey.ts";
import { lvmLogicalVolumes } from "../../api/resources.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import { rekeyKind } from "../../proto/stream.ts";
import type { HubContext } from "../context.ts";
import { uuidOfVolume } from "../inventory/inventory.ts";

const longestMessage = 1000;

function requestOn(volume: LvmLogicalVolume | undefined): string | undefined {
  return volume?.metadata.annotations?.[rekeyAnnotations.request];
}

export function startRekeys({ scope, client, inventory, fleet }: HubContext): void {
  const { volumes } = inventory;
  const asked = volumes.index((volume) => (requestOn(volume) ? [""] : []));
  const reports = fleet.reports(rekeyKind);
  const after = inventory.whenStorageSynced();

  fleet.serve({
    kind: rekeyKind,
    whenSynced: after,
    names: (node) => asked("").flatMap((volume) => (inventory.nodeOf(volume) === node ? [volume.metadata.name] : [])),
    item(node, name) {
      const volume = volumes.get(name);
      const [uid, uuid] = [requestOn(volume), volume && uuidOfVolume(volume)];
      if (!uid || !uuid || inventory.nodeOf(volume) !== node) return undefined;
      const sealed = volume?.metadata.annotations?.[rekeyAnnotations.sealed] ?? "";
      return { uid, revision: sealed ? "sealed" : "asked", intent: "Create", spec: { uuid, sealed } };
    },
  });

  async function handle(name: string): Promise<void> {
    const volume = volumes.get(name);
    const report = reports.of(inventory.nodeOf(volume) ?? "").get(name);
    if (!volume || !report || report.uid !== requestOn(volume)) return;
    const { phase, publicKey, message } = report.status;
    const [key, why] = [publicKey.slice(0, longestMessage), message.slice(0, longestMessage)];
    const answer = JSON.stringify({ request: report.uid, phase, publicKey: key, message: why } satisfies RekeyAnswer);
    if (volume.metadata.annotations?.[rekeyAnnotations.answer] === answer) return;
    const metadata = { annotations: { [rekeyAnnotations.answer]: answer } };
    volumes.wrote(await client.patchSeen(lvmLogicalVolumes, volume, { metadata }));
  }

  const queue = new WorkQueue(scope, { name: "rekeys", workers: 4, after, handle });
  scope.defer(reports.onChange((_, name) => queue.add(name)));
  scope.defer(
    volumes.onChange((name, now, before) => {
      const node = (requestOn(now) ?? requestOn(before)) && inventory.nodeOf(now ?? before);
      if (node) fleet.changed(rekeyKind, node, name);
    }),
  );
}
