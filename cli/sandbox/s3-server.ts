import { randomBytes } from "node:crypto";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { waitFor } from "../poll.ts";
import type { CertificateFiles } from "./certificates.ts";
import { Daemon } from "./daemon.ts";
import { freePort, listens } from "./ports.ts";

/** What a client needs, as sandbox.json and lab.json give it. */
export interface S3Access {
  endpoint: string;
  bucket: string;
  accessKeyId: string;
  secretAccessKey: string;
}

export interface S3Server {
  access: S3Access;
  daemon: Daemon;
  /** Starts it again after a kill, on the same ports and with the same objects. */
  start: () => Promise<void>;
}

export interface S3ServerOptions {
  /** Its data goes into `s3` there. `Daemon.allIn(dir)` finds its process, also after a failed start. */
  dir: string;
  /** SeaweedFS's `weed`. */
  program: string;
  /** Default: plain HTTP. */
  tls?: CertificateFiles;
  signal?: AbortSignal;
}

const bucket = "backups";
const parts = ["master", "volume", "filer", "s3"];

async function succeeds(url: string, init?: RequestInit): Promise<boolean> {
  const response = await fetch(url, { ...init, signal: AbortSignal.timeout(20_000) });
  const body = await response.text();
  if (!response.ok) throw new Error(`HTTP ${response.status} from ${url}: ${body}`);
  return true;
}

/** SeaweedFS on loopback, with one empty bucket and one pair of keys. It calls nothing outside. */
export async function startS3Server({ dir, program, tls, signal }: S3ServerOptions): Promise<S3Server> {
  const home = join(dir, "s3");
  await mkdir(home, { recursive: true, mode: 0o700 });
  const keys = { accessKeyId: randomBytes(10).toString("hex"), secretAccessKey: randomBytes(20).toString("hex") };
  const credentials = [{ accessKey: keys.accessKeyId, secretKey: keys.secretAccessKey }];
  const identities = [{ name: "nodeward", credentials, actions: ["Admin", "Read", "Write", "List", "Tagging"] }];
  await writeFile(join(home, "identities.json"), JSON.stringify({ identities }), { mode: 0o600 });

  const ports: Record<string, number> = {};
  for (const part of parts) {
    ports[`${part}.port`] = await freePort();
    ports[`${part}.port.grpc`] = await freePort();
  }
  const settings = {
    ...ports,
    ip: "127.0.0.1",
    "ip.bind": "127.0.0.1",
    dir: ".",
    "master.telemetry": false,
    // A lone master need not wait for an election.
    "master.peers": "none",
    "master.volumeSizeLimitMB": 8192,
    "volume.max": 1000,
    "volume.minFreeSpace": "256MiB",
    "filer.localSocket": "filer.sock",
    s3: true,
    "s3.config": "identities.json",
    "s3.localSocket": "s3.sock",
    "s3.port.iceberg": 0,
    ...(tls && { "s3.cert.file": tls.certFile, "s3.key.file": tls.keyFile }),
  };
  const args = Object.entries(settings).map(([name, value]) => `-${name}=${value}`);
  const daemon = new Daemon(dir, "s3");
  const filer = `http://127.0.0.1:${ports["filer.port"]}`;
  const giveUp = (): void => {
    signal?.throwIfAborted();
    daemon.assertRunning();
  };

  async function start(): Promise<void> {
    await daemon.start({ program, args: ["server", ...args], env: { HOME: home }, cwd: home });
    const probe = `${filer}/buckets/${bucket}/probe`;
    await waitFor("the S3 server to store a file", () => succeeds(probe, { method: "PUT", body: "probe" }), { giveUp });
    await succeeds(probe, { method: "DELETE" });
    await waitFor("the S3 server to listen", () => listens(ports["s3.port"] ?? 0), { giveUp });
  }

  await start();
  const endpoint = `${tls ? "https" : "http"}://127.0.0.1:${ports["s3.port"]}`;
  return { access: { endpoint, bucket, ...keys }, daemon, start };
}
