import { someOf } from "../../api/wording.ts";
import type { KubeClient } from "../../kube/client.ts";
import { documentOf } from "../output.ts";
import { type Columns, formatTable } from "../table.ts";
import { findKept, type KeptObject } from "./find.ts";

export interface KeptOptions {
  node?: string;
  output?: "json" | "yaml";
}

const columns: Columns<KeptObject> = {
  NODE: ({ node }) => node,
  RESOURCE: ({ resource }) => resource,
  NAME: ({ name }) => name,
  BECAUSE: ({ because }) => because,
};

const advice = "A work that names one of these takes it back. Deleting one with kubectl destroys its data.";

/** Prints what the caller may see, and then fails if that may not be all. */
export async function printKept(client: KubeClient, { node, output }: KeptOptions): Promise<void> {
  const kept = await findKept(client, node);
  const { objects, unread } = kept;
  if (output) console.log(documentOf(kept, output));
  else if (objects.length > 0) console.log(`${formatTable(columns, objects)}\n\n${advice}`);
  else if (unread.length === 0) console.log("No object has outlived its work.");
  if (unread.length > 0) throw new Error(`these could not be listed, and may hold more: ${someOf(unread, 5)}`);
}
