import { isIP } from "node:net";
import { type Command, InvalidArgumentError, type Option } from "commander";
import { parseDuration } from "../api/duration.ts";
import type { HubOptions } from "../hub/main.ts";
import {
  durationFlag,
  flag,
  hostAndPort,
  httpListenFlag,
  integerBetween,
  kubeconfigFlag,
  logLevelFlag,
  nonEmpty,
  switchFlag,
} from "./flags.ts";

interface HubFlags extends HubOptions {
  logLevel: string;
  httpListen?: string;
  leaseDuration: number;
}

function parseLeaseDuration(text: string): number {
  const durationMs = parseDuration(text);
  if (durationMs < 2000 || durationMs > 3_600_000) throw new RangeError("It must be from 2s to 1h.");
  return durationMs;
}

/** The API server takes no other kind for an endpoint. */
function podAddress(text: string): string {
  if (isIP(text) && !/^(127\.|169\.254\.|0\.0\.0\.0$|::1?$|fe80:)/i.test(text)) return text;
  throw new InvalidArgumentError("It must be an IP address, and not a loopback, link-local or unspecified one.");
}

function addNames(text: string, earlier: string[] = []): string[] {
  const names = text.split(",").map((name) => name.trim());
  const wrong = names.find((name) => !isIP(name) && !/^(\*\.)?[\w-]+(\.[\w-]+)*\.?$/.test(name));
  if (wrong !== undefined) throw new InvalidArgumentError(`${JSON.stringify(wrong)} is no DNS name or IP address.`);
  return [...earlier, ...names.map((name) => name.replace(/\.$/, ""))];
}

function fileFlag(name: string, description: string): Option {
  return flag(`${name} <file>`, description).argParser(nonEmpty);
}

export function addHubCommand(program: Command): void {
  program
    .command("hub")
    .description("run the hub, which owns the specs and serves the agents")
    .addOption(kubeconfigFlag())
    .addOption(flag("--listen <host:port>", "where to serve gRPC").argParser(hostAndPort(0)).default("0.0.0.0:8443"))
    .addOption(httpListenFlag())
    .addOption(flag("--leader-elect", "serve only while holding the Lease, so that several replicas can run"))
    .addOption(
      durationFlag("lease-duration", "how long the others wait for a silent leader", "15s", parseLeaseDuration),
    )
    .addOption(
      flag("--advertise-address <ip>", "this pod's address, to which the leader points the Service").argParser(
        podAddress,
      ),
    )
    .addOption(fileFlag("--tls-cert-file", "the serving certificate, in PEM (default: one from the hub's own CA)"))
    .addOption(fileFlag("--tls-key-file", "its private key, in PEM"))
    .addOption(fileFlag("--tls-ca-file", "its CA, in PEM, to publish for the agents"))
    .addOption(
      flag("--tls-name <name>", "a further name or address for the hub's own certificate; can be repeated")
        .argParser(addNames)
        .conflicts("tlsCertFile"),
    )
    .addOption(flag("--namespace <name>", "the hub's and the agents' namespace").default("nodeward-system"))
    .addOption(flag("--agent-service-account <name>", "the agents' service account").default("nodeward-agent"))
    .addOption(
      flag("--hub-id <id>", "the hub's identity (default: kube-system's UID and the namespace)").argParser(nonEmpty),
    )
    .addOption(
      flag("--eviction-brake-works <count>", "hold evictions that would delete the objects of more works than this")
        .argParser(integerBetween(0, 1e9))
        .default(20),
    )
    .addOption(
      flag("--eviction-brake-percent <percent>", "and that are also more than this share of all works")
        .argParser(integerBetween(0, 100))
        .default(50),
    )
    .addOption(flag("--pod-name <name>", "the hub's own pod, which a drain evicts last (default: the host name)"))
    .addOption(switchFlag("works", "whether to run the controllers of ManifestWorks"))
    .addOption(switchFlag("storage", "whether to run the controllers of block devices, volume groups and volumes"))
    .addOption(switchFlag("maintenance", "whether to run the controllers of NodeMaintenances"))
    .addOption(logLevelFlag())
    .action(async ({ logLevel, httpListen, leaseDuration, ...options }: HubFlags) => {
      const { checkServingFiles } = await import("./credential-files.ts");
      await checkServingFiles(options);
      const [{ startHub }, { runService }] = await Promise.all([import("../hub/main.ts"), import("./service.ts")]);
      (await import("../hub/heap.ts")).boundHeapGrowth();
      await runService({ program: "hub", logLevel, httpListen }, (scope) =>
        startHub(scope, { ...options, leaseDurationMs: leaseDuration }),
      );
    });
}
