import { csiDriverName } from "../../api/csi-names.ts";
import { raid1, wantsMirror } from "../../api/mirrors.ts";
import type { HubContext } from "../context.ts";

/** Gives whether any class or volume asks for a mirror, and calls `onChange` when that answer changes. */
export function watchMirrorUse({ scope, inventory }: HubContext, onChange: () => void): () => boolean {
  const users = new Set<string>();
  const note = (user: string, asks: boolean): void => {
    const wasUsed = users.size > 0;
    if (asks) users.add(user);
    else users.delete(user);
    if (wasUsed !== users.size > 0) onChange();
  };
  scope.defer(inventory.volumes.onChange((name, volume) => note(`volume/${name}`, wantsMirror(volume))));
  scope.defer(
    inventory.classes.onChange((name, now) =>
      note(`class/${name}`, now?.provisioner === csiDriverName && now.parameters?.raid === raid1),
    ),
  );
  return () => users.size > 0;
}
