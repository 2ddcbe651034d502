import type { ManifestWork } from "../../api/kinds/manifest-work.ts";
import { annotations } from "../../api/names.ts";
import { isDeleting, type KubeObject } from "../../api/object.ts";
import { manifestWorks } from "../../api/resources.ts";
import { ignoring } from "../../kube/api-error.ts";
import { tryEach } from "../../kube/each-at-once.ts";
import type { HubContext } from "../context.ts";

const cause = "its node was retired";

/** A work's annotations as a retirement deletes it. One that a person has deleted already goes on their word. */
export function annotationsOnWithdrawal(work: KubeObject): Record<string, string> {
  return { ...(!isDeleting(work) && { [annotations.keepData]: cause }), ...work.metadata.annotations };
}

/** The delete is tied to the version that has the annotation, so no edit can come between the two. */
export function withdrawWorks({ client }: HubContext, works: readonly KubeObject[]): Promise<void> {
  return tryEach(works, async (work) => {
    const metadata = { annotations: { [annotations.keepData]: annotationsOnWithdrawal(work)[annotations.keepData] } };
    const marked = await ignoring([404], client.patchSeen(manifestWorks, work, { metadata }));
    if (marked) await client.delete(manifestWorks, marked.metadata);
  });
}

/** For a retirement that was cancelled between the two writes. */
export function unmarkWorks({ client }: HubContext, works: readonly ManifestWork[]): Promise<void> {
  const marked = works.filter(
    (work) => !isDeleting(work) && work.metadata.annotations?.[annotations.keepData] === cause,
  );
  const metadata = { annotations: { [annotations.keepData]: null } };
  return tryEach(marked, (work) => ignoring([404], client.patchSeen(manifestWorks, work, { metadata })));
}
