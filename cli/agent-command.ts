import { isIP } from "node:net";
import { type Command, InvalidArgumentError, Option } from "commander";
import type { AgentOptions } from "../agent/main.ts";
import { keepHeapSmall } from "../agent/small-heap.ts";
import { parseDuration, parseGracePeriod } from "../api/duration.ts";
import type { Scope } from "../kube/scope.ts";
import { addBackupFlags, type BackupFlags, backupOptionsOf } from "./agent-backup-flags.ts";
import {
  durationFlag,
  flag,
  hostAndPort,
  httpListenFlag,
  kubeconfigFlag,
  logLevelFlag,
  nodeName,
  nonEmpty,
  parsedBy,
  switchFlag,
} from "./flags.ts";

interface AgentFlags extends Omit<AgentOptions, "evictionGracePeriodMs">, BackupFlags {
  evictionGracePeriod: number;
  filesystemInterval: number;
  trimInterval: number;
  lvmTimeout: number;
  logLevel: string;
  httpListen?: string;
}

function atLeastASecond(durationMs: number): number {
  if (durationMs < 1000) throw new RangeError("It must be at least 1s.");
  return durationMs;
}

const parseInterval = (text: string): number => atLeastASecond(parseGracePeriod(text));
const parseTimeout = (text: string): number => atLeastASecond(parseDuration(text));

function absolutePath(text: string): string {
  if (!text.startsWith("/")) throw new InvalidArgumentError(`${JSON.stringify(text)} is not an absolute path.`);
  return text;
}

function ipAddress(text: string): string {
  if (!isIP(text)) throw new InvalidArgumentError("It must be an IP address.");
  return text;
}

function port(text: string): number {
  if (!/^\d+$/.test(text) || Number(text) > 65_535) throw new InvalidArgumentError("It must be from 0 to 65535.");
  return Number(text);
}

function pathsFlag(flags: string, description: string): Option {
  return flag(flags, `${description}; separated by commas, with * allowed in the last part`).argParser((text) =>
    text.split(",").map(absolutePath),
  );
}

function wordsIn(text: string): string[] {
  const words: unknown = JSON.parse(text);
  if (Array.isArray(words) && words[0] && words.every((word) => typeof word === "string")) return words;
  throw new RangeError("It must be a JSON list of a program and its arguments.");
}

export function addAgentCommand(program: Command): void {
  addBackupFlags(program.command("agent"))
    .description("run a node's agent, which makes its volumes and works match the hub")
    .addOption(kubeconfigFlag())
    .addOption(
      flag("--node-name <name>", "this node; the token must prove it").argParser(nodeName).makeOptionMandatory(),
    )
    .addOption(
      flag("--hub-address <host:port>", "where the hub serves").argParser(hostAndPort(1)).makeOptionMandatory(),
    )
    .addOption(flag("--hub-ca-file <file>", "the CA of the hub's certificate, in PEM").makeOptionMandatory())
    .addOption(flag("--hub-token-file <file>", "a node-bound token for the audience nodeward").makeOptionMandatory())
    .addOption(flag("--agent-id <id>", "the id on this agent's records (default: the node's name)").argParser(nonEmpty))
    .addOption(
      durationFlag("eviction-grace-period", "how long a missing work's objects stay, or off", "60m", parseGracePeriod),
    )
    .addOption(flag("--raw-feedback-json", "report maps, lists and floats in status feedback as JSON").default(false))
    .addOption(switchFlag("works", "whether to apply ManifestWorks"))
    .addOption(switchFlag("storage", "whether to manage LVM"))
    .addOption(
      durationFlag("filesystem-interval", "how often to look at the mounted filesystems, or off", "1m", parseInterval),
    )
    .addOption(flag("--host-root <dir>", "in a container, where the node's root is mounted").argParser(absolutePath))
    .addOption(
      flag(
        "--kubelet-directory <dir>",
        "the kubelet's root, in which to serve the CSI driver (default: no driver)",
      ).argParser(absolutePath),
    )
    .addOption(
      flag("--cgroup-directory <dir>", "where the node's cgroup v2 is mounted, for limits on I/O")
        .argParser(absolutePath)
        .default("/sys/fs/cgroup"),
    )
    .addOption(
      durationFlag(
        "trim-interval",
        "how often to trim the mounted filesystems of thin volumes, or off",
        "24h",
        parseInterval,
      ),
    )
    .addOption(pathsFlag("--devices <paths>", "see only these block devices"))
    .addOption(pathsFlag("--extra-devices <paths>", "also see these, whatever their type or size"))
    .addOption(pathsFlag("--exclude-devices <paths>", "never see these"))
    .addOption(
      flag("--hot-plug <mode>", "whether groups may take hot-plug disks")
        .choices(["allow", "refuse"])
        .default("refuse"),
    )
    .addOption(
      flag("--file-device-directory <dir>", "where the files of fileDevices may lie")
        .argParser(absolutePath)
        .default("/opt/deckhouse/sds/file-devices"),
    )
    .addOption(durationFlag("lvm-timeout", "the deadline of each storage command", "60s", parseTimeout))
    .addOption(
      flag("--move-host <address>", "the IP address at which to take in moved volumes (default: all)").argParser(
        ipAddress,
      ),
    )
    .addOption(
      flag("--move-port <port>", "the TCP port for that, open only during a move; 0 takes any")
        .argParser(port)
        .default(9743),
    )
    // It has no variable, so that no agent inherits the means to reboot its machine.
    .addOption(
      new Option("--reboot-command <json>", "what reboots the node (default: nothing can)").argParser(
        parsedBy(wordsIn),
      ),
    )
    .addOption(httpListenFlag())
    .addOption(logLevelFlag())
    .action(
      async ({ evictionGracePeriod, filesystemInterval, trimInterval, lvmTimeout, logLevel, ...flags }: AgentFlags) => {
        keepHeapSmall();
        const { checkHubAccessFiles } = await import("./credential-files.ts");
        await checkHubAccessFiles(flags);
        const [{ startAgent }, { runService }] = await Promise.all([
          import("../agent/main.ts"),
          import("./service.ts"),
        ]);
        const start = async (scope: Scope): Promise<void> => {
          const link = await startAgent(scope, {
            ...flags,
            ...backupOptionsOf(flags),
            evictionGracePeriodMs: evictionGracePeriod,
            filesystemIntervalMs: filesystemInterval,
            trimIntervalMs: trimInterval,
            searchPath: process.env.PATH,
            lvmTimeoutMs: lvmTimeout,
            storageEnv: process.env,
          });
          await scope.until(link.whenWelcomed);
        };
        await runService({ program: "agent", logLevel, httpListen: flags.httpListen, node: flags.nodeName }, start);
      },
    );
}
