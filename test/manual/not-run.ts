import type { Block } from "./pages.ts";

interface Excuse {
  page: RegExp;
  has: RegExp;
  /** Why it is not run here as it is written. */
  why: string;
  /** The test that does the same. Without one, only its programs, npm scripts and files are checked to exist. */
  test?: string;
}

export const notRun: Excuse[] = [
  {
    page: /README/,
    has: /^npm start/m,
    why: "it starts a second sandbox, and `npm test` the tests. The test runs its script, and .ci/run the install before it",
    test: "test/e2e/npm-start.slow.test.ts",
  },
  {
    page: /start/,
    has: /^npm ci/m,
    why: "it installs the checkout that the tests run in, as .ci/run does. The reader's `nodeward` is that same bundle",
  },
  {
    page: /testing|CONTRIBUTING/,
    has: /^(\w+=\w+ )?np[mx] /m,
    why: "it starts tests, which .ci/run runs whole, without picking files or printing logs",
  },
  {
    page: /performance/,
    has: /^(\w+=\w+ )?np[mx] /m,
    why: "a benchmark takes minutes of an idle machine, and fails by its timings on any other",
  },
  {
    page: /CONTRIBUTING/,
    has: /bootGuest/,
    why: "it is part of a test, and boots QEMU. The test makes these calls with other arguments",
    test: "test/node/guest.test.ts",
  },
  {
    page: /install/,
    has: /^npm install/m,
    why: "it installs into the machine's Node.js. The test runs both lines with a --prefix",
    test: "test/package/install.slow.test.ts",
  },
  {
    page: /hub-and-agent/,
    has: /^nodeward (hub|agent)/m,
    why: "the hub would listen on every address, and the agent take the machine's disks. A sandbox confines them by further flags",
    test: "test/e2e/sandbox.test.ts",
  },
  {
    page: /see-the-fleet/,
    has: /^nodeward ui/m,
    why: "it serves until it is interrupted, and needs a browser",
    test: "test/ui/page.slow.test.ts",
  },
  {
    page: /patch-unattended/,
    has: /maintenance reboot/,
    why: "no agent of a sandbox has the means to reboot. The test gives one a stand-in",
    test: "test/hub/reboots/reboots.slow.test.ts",
  },
  {
    page: /\/volume-snapshot\b/,
    has: /kind: VolumeSnapshot/,
    why: "a sandbox has neither the snapshot CRDs nor their controller. The test has a stand-in",
    test: "test/hub/snapshots/contents.slow.test.ts",
  },
  {
    page: /restore-without-nodeward/,
    has: /restic|BACKUP_KEY/,
    why: "it needs a stored backup of files, and a sandbox mounts none. The test runs these very blocks on one",
    test: "test/agent/backups/stored.slow.test.ts",
  },
  {
    page: /recover-a-lost-node/,
    has: /--restore-claims/,
    why: "a sandbox's nodes have no device-mapper, so their claims have no backups. The test has scripted nodes",
    test: "test/hub/claims/in-place.slow.test.ts",
  },
  {
    page: /encrypt-volumes/,
    has: /volume rekey/,
    why: "a sandbox's nodes have no device-mapper, so no volume there has a header to change",
    test: "test/node/encryption.test.ts",
  },
  {
    page: /replace-a-disk/,
    has: /disk replace/,
    why: "it needs a dead disk, and a sandbox's disks do not die. The test runs both forms",
    test: "test/e2e/storage/groups.slow.test.ts",
  },
  {
    page: /back-up-and-restore/,
    has: /^nodeward backup (init|now)/m,
    why: "it names a made-up S3 server. The test runs init, now, list and verify against a real one",
    test: "test/cli/backup.slow.test.ts",
  },
  {
    page: /back-up-and-restore/,
    has: /^nodeward backup restore/m,
    why: "it needs the backup that an earlier example would have made",
    test: "test/hub/claims/in-place.slow.test.ts",
  },
];

export function excuseFor({ page, text }: Block) {
  return notRun.find((entry) => entry.page.test(page) && entry.has.test(text));
}
