/** Changes the passphrases of encrypted volumes, mounted or not, as `nodeward volume rekey` asks. See api/rekey.ts. */

import { newSealingKey, type SealingKey, unseal } from "../../api/rekey.ts";
import { messageOf } from "../../kube/log.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { RekeySpec, RekeyStatus } from "../../proto/generated/agent.ts";
import { rekeyKind } from "../../proto/stream.ts";
import type { AgentContext } from "../context.ts";
import type { Luks } from "../luks.ts";
import { describeFence, type NodeVolumes } from "../node-volumes.ts";

interface Request {
  uid: string;
  /** It goes once it has been used, after which nobody can read what was sealed to it. */
  key?: SealingKey;
  status: RekeyStatus;
}

function newRequest(uid: string): Request {
  const key = newSealingKey();
  return { uid, key, status: { phase: "Waiting", publicKey: key.publicKey, message: "" } };
}

export function startRekeys({ scope, link }: AgentContext, volumes: Pick<NodeVolumes, "hold">, luks: Luks): void {
  const wanted = link.mirror(rekeyKind);
  const reporter = link.reporter(rekeyKind);
  const requests = new Map<string, Request>();

  async function rekey(id: string, { uuid, sealed }: RekeySpec, key: SealingKey): Promise<void> {
    const passphrases = unseal(sealed, key, uuid);
    if (!passphrases) throw new Error("its node cannot read the passphrases, as after a restart of the agent");
    await volumes.hold({ id, uuid }, async ({ devicePath, fence, content }) => {
      // Its last changes may have been sent to another node already.
      if (fence !== undefined) throw new Error(describeFence(id, fence));
      // One that no pod has used gets its header with the current passphrase.
      if (!(await luks.hasKeyslots(devicePath)) && (content ?? "formatting") === "formatting") return;
      if (await luks.rekey(devicePath, passphrases)) scope.log.info({ volume: id }, "changed the volume's passphrase");
    });
  }

  async function handle(name: string): Promise<void> {
    const { uid = "", revision, spec } = wanted.items.get(name) ?? {};
    if (!spec) {
      requests.delete(name);
      return reporter.delete(name);
    }
    const known = requests.get(name);
    const request = known?.uid === uid ? known : newRequest(uid);
    requests.set(name, request);
    const { key } = request;
    if (key && spec.sealed) {
      request.key = undefined;
      request.status = await rekey(name, spec, key).then(
        () => ({ phase: "Succeeded", publicKey: "", message: "" }),
        (error: unknown) => ({ phase: "Failed", publicKey: "", message: messageOf(error) }),
      );
    }
    reporter.set(name, { uid, revision, status: request.status });
  }

  const queue = new WorkQueue(scope, { name: "rekeys", workers: 4, handle });
  wanted.onChange((name) => queue.add(name));
  reporter.markComplete();
}
