import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";

// Readies a fresh clone for `npm start`, `npm test` and `npm run bench`. It is plain JavaScript with no
// dependencies, because it runs before they are installed.

function run(program, args, env = {}) {
  return spawnSync(program, args, { stdio: ["ignore", "inherit", "inherit"], env: { ...process.env, ...env } }).status;
}

function runOrExit(program, args) {
  if (run(program, args) === 0) return;
  console.error(`Failed: ${program} ${args.join(" ")}`);
  process.exit(1);
}

function packagesIn(lockFile) {
  return existsSync(lockFile) ? JSON.parse(readFileSync(lockFile, "utf8")).packages : {};
}

function packagesAreCurrent() {
  const installed = packagesIn("node_modules/.package-lock.json");
  return Object.entries(packagesIn("package-lock.json")).every(
    ([path, { version, optional }]) => path === "" || optional || installed[path]?.version === version,
  );
}

/** Only as root on Debian, and only if it has no such file. */
function install(name, file) {
  if (process.getuid?.() !== 0 || !existsSync("/etc/debian_version") || existsSync(file)) return;
  console.log(`Installing ${name}`);
  const apt = (...args) => run("apt-get", ["-qq", ...args], { DEBIAN_FRONTEND: "noninteractive" });
  apt("update");
  if (apt("install", "-y", "--no-install-recommends", name) !== 0) console.error(`Going on without ${name}`);
}

if (!packagesAreCurrent()) {
  console.log("Installing npm packages");
  runOrExit("npm", ["ci", "--include=dev", "--no-audit", "--no-fund"]);
}
install("lvm2", "/sbin/lvm");
if (["pretest:slow", "prebench"].includes(process.env.npm_lifecycle_event)) install("chromium", "/usr/bin/chromium");
runOrExit("npm", ["run", "--silent", "build"]);
runOrExit(process.execPath, ["--import=tsx", "scripts/install-programs.ts", ...process.argv.slice(2)]);
