import { X509Certificate } from "node:crypto";
import { hubNames, leaderAnnotation } from "../../api/hub-names.ts";
import { resourceOf, timestamp } from "../../api/object.ts";
import { podTroubles } from "../../diagnosis/pods.ts";
import { configMaps, endpointSlices, leases, secrets } from "../../kube/built-in.ts";
import { callHealth, leaseHealth } from "../hub-health.ts";
import { wholePods } from "../why/reader.ts";
import {
  argumentsOf,
  type CheckContext,
  failed,
  ok,
  reinstall,
  skipped,
  type Verdict,
  type Workload,
  warning,
} from "./check.ts";

const services = resourceOf({ apiVersion: "v1", kind: "Service" });
const dayMs = 86_400_000;
const noticeMs = 14 * dayMs;

function readLog({ namespace }: CheckContext): string {
  return `read its log: kubectl logs -n ${namespace} -l app.kubernetes.io/component=hub`;
}

/** What is wrong with the first of the workload's pods that has something wrong with it. */
export async function podVerdict(
  context: CheckContext,
  workload: Workload,
  summary: string,
  say: typeof failed,
): Promise<Verdict> {
  const { client, namespace } = context;
  const labelSelector = Object.entries(workload.spec.selector.matchLabels ?? {})
    .map((pair) => pair.join("="))
    .join(",");
  const { items } = await client.list(wholePods, { namespace, labelSelector }, (pod) =>
    podTroubles(pod).map((trouble) => ({ pod: pod.metadata.name, ...trouble })),
  );
  const [first] = items.flat();
  if (!first)
    return say(
      summary,
      `see kubectl describe -n ${namespace} ${workload.kind?.toLowerCase()} ${workload.metadata.name}`,
    );
  return say(
    `${summary}; ${first.pod}: ${first.reason}: ${first.message}`,
    `nodeward why pod/${namespace}/${first.pod}`,
  );
}

export async function checkHubPods(context: CheckContext): Promise<Verdict[]> {
  const deployment = await context.deployment();
  if (!deployment) {
    if ((await context.hub()).state === "up") return [skipped("the hub has no Deployment")];
    const fix = `${reinstall}, or give --hub-namespace; in a sandbox, run: nodeward sandbox start hub`;
    return [
      failed(`namespace ${context.namespace} has no Deployment ${hubNames.service}, and no hub is seen to run`, fix),
    ];
  }
  const [wanted, ready] = [deployment.spec.replicas ?? 1, deployment.status?.readyReplicas ?? 0];
  if (wanted === 0)
    return [
      failed(
        "it is scaled to zero",
        `kubectl scale -n ${context.namespace} deployment ${hubNames.service} --replicas 2`,
      ),
    ];
  const summary = `${ready} of ${wanted} are ready`;
  return [
    ready >= wanted ? ok(summary) : await podVerdict(context, deployment, summary, ready === 0 ? failed : warning),
  ];
}

async function isRunWith(context: CheckContext, flag: string): Promise<boolean> {
  return argumentsOf(await context.deployment()).some((each) => each === flag || each.startsWith(`${flag}=`));
}

export async function checkLease(context: CheckContext): Promise<Verdict[]> {
  const { client, namespace, nowMs } = context;
  const lease = await client.get(leases, { name: hubNames.lease, namespace });
  if (!lease) {
    const isNeeded = await isRunWith(context, "--leader-elect");
    return [
      isNeeded
        ? failed("no hub has ever led", `start a hub, or ${readLog(context)}`)
        : skipped("the hub runs without one"),
    ];
  }
  const { state, message } = leaseHealth(lease, nowMs);
  if (state === "up") return [ok(message)];
  if ((await context.hub()).state !== "up") return [failed(message, `start a hub, or ${readLog(context)}`)];
  return [
    warning(
      `${message}, yet a hub answers`,
      "compare this machine's clock with the cluster's, and see that the hub has --leader-elect",
    ),
  ];
}

export async function checkEndpoint(context: CheckContext): Promise<Verdict[]> {
  const { client, namespace } = context;
  const name = { name: hubNames.service, namespace };
  if (!(await isRunWith(context, "--advertise-address"))) return [skipped("the hub advertises no address")];
  const [service, slice, lease] = await Promise.all([
    client.get(services, name),
    client.get(endpointSlices, name),
    client.get(leases, { name: hubNames.lease, namespace }),
  ]);
  if (!service) return [failed(`Service ${name.name} does not exist, so no agent can reach the hub`, reinstall)];
  const fix = `the leader writes it: get one to lead, or ${readLog(context)}`;
  const address = slice?.endpoints?.[0]?.addresses[0];
  if (!address) return [failed(`Service ${name.name} has no endpoint, so no agent can reach the hub`, fix)];
  return [endpointVerdict(address, slice.metadata.annotations?.[leaderAnnotation], lease?.spec?.holderIdentity, fix)];
}

function endpointVerdict(
  address: string,
  writer: string | undefined,
  leader: string | undefined,
  fix: string,
): Verdict {
  return writer === leader
    ? ok(address)
    : failed(`${address} is that of ${writer}, which does not hold the Lease`, fix);
}

function certificatesIn(pem: string): X509Certificate[] {
  return (pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? []).flatMap((block) => {
    try {
      return [new X509Certificate(block)];
    } catch {
      return [];
    }
  });
}

/** Of several CAs, the one that lasts longest counts. */
function expiryVerdict(what: string, certificates: readonly X509Certificate[], nowMs: number, fix: string): Verdict {
  if (certificates.length === 0) return failed(`${what} holds no certificate`, fix);
  const endsAtMs = Math.max(...certificates.map(({ validTo }) => Date.parse(validTo)));
  if (endsAtMs <= nowMs) return failed(`${what} expired at ${timestamp(endsAtMs)}`, fix);
  const message = `${what} is valid until ${timestamp(endsAtMs)}`;
  return endsAtMs - nowMs < noticeMs ? warning(message, fix) : ok(message);
}

/** The hub renews its own. One that it is given is somebody's job. */
async function givenCertificate(
  context: CheckContext,
  name: string,
  authorities: readonly X509Certificate[],
): Promise<Verdict[]> {
  const { client, namespace, nowMs } = context;
  const pem = Buffer.from(
    (await client.get(secrets, { name, namespace }))?.data?.["tls.crt"] ?? "",
    "base64",
  ).toString();
  const chain = certificatesIn(pem);
  const [what, fix] = [`tls.crt of Secret ${name}`, "put a new certificate and its CA there; the hub reloads them"];
  const isTrusted = chain.some((each) => authorities.some(({ publicKey }) => each.verify(publicKey)));
  const isStranger = chain.length > 0 && authorities.length > 0 && !isTrusted;
  return [
    isStranger
      ? failed(`${what} is not signed by the published CA`, fix)
      : expiryVerdict(what, chain.slice(0, 1), nowMs, fix),
  ];
}

function givenSecretOf(deployment: Workload | undefined): string | undefined {
  return deployment?.spec.template.spec.volumes?.find(({ name }) => name === "tls")?.secret?.secretName;
}

export async function checkCertificate(context: CheckContext): Promise<Verdict[]> {
  const { client, namespace, nowMs } = context;
  const [published, deployment] = await Promise.all([
    client.get(configMaps, { name: hubNames.caConfigMap, namespace }),
    context.deployment(),
  ]);
  if (!published && !deployment) return [skipped("the hub publishes no CA")];
  const authorities = certificatesIn(published?.data?.["ca.crt"] ?? "");
  const secret = givenSecretOf(deployment);
  const fix = `the leader publishes it: ${secret ? `renew ca.crt in Secret ${secret}, ` : ""}get one to lead, or ${readLog(context)}`;
  const authority = published
    ? expiryVerdict(`the CA in ConfigMap ${hubNames.caConfigMap}`, authorities, nowMs, fix)
    : failed(`ConfigMap ${hubNames.caConfigMap} does not exist, so no agent can start`, fix);
  return [authority, ...(secret ? await givenCertificate(context, secret, authorities) : [])];
}

export async function checkHubAnswers(context: CheckContext): Promise<Verdict[]> {
  const { state, message } = await callHealth(context.connection);
  if (state === "up") return [ok(message)];
  if ((await context.hub()).state !== "up")
    return [failed(message, "mend what the checks above found, or start the hub")];
  const fix = "you need the right to create pods/portforward in its namespace, or give --hub-address";
  return [warning(`a hub leads, but this command cannot reach it: ${message}`, fix)];
}
