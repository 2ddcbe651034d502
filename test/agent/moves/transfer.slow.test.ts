import assert from "node:assert/strict";
import { once } from "node:events";
import { open, rmdir } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { connect as connectTls, createServer as createTlsServer } from "node:tls";
import { dial } from "../../../agent/moves/channel.ts";
import { attemptIn, End } from "../../../agent/moves/end.ts";
import { Peer, wireVersion } from "../../../agent/moves/wire.ts";
import { VolumeError } from "../../../agent/node-volumes.ts";
import { attachLoopFile, releaseLoopDevices } from "../../../cli/sandbox/loop-devices.ts";
import { run } from "../../../cli/sandbox/run.ts";
import { issue, newAuthority } from "../../../hub/certificates/issuing.ts";
import { atEnd, scratchDirectory } from "../../support/clean-up.ts";
import { needsRoot } from "../../support/needs-root.ts";
import { loggedScope } from "../../support/rig.ts";
import { eventually } from "../../support/wait.ts";
import { chunk } from "./file-volumes.ts";
import { mebibyte, newTicket, planMove, startNode } from "./rig.ts";

const sizeBytes = 8 * mebibyte;
const portOf = (address: string) => Number(address.split(":")[1]);

function isListening(address: string) {
  const socket = connect(portOf(address), "127.0.0.1");
  return once(socket, "connect")
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

async function listenOn(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  atEnd(() => server.close());
  return `127.0.0.1:${server.address().port}`;
}

describe("a move between two agents", () => {
  let from, to;

  /** A source in use, with 1 MiB and two chunks of data, and a target of the same size. */
  function prepare({ thin = true, thinTarget = thin, targetBytes = sizeBytes, path = "" } = {}) {
    const source = Object.assign(from.add("source", sizeBytes, { thin }), { mounted: true });
    source.write(0, mebibyte);
    source.write(5 * mebibyte, chunk);
    source.write(sizeBytes - chunk, chunk);
    const target = to.add("target", targetBytes, { thin: thinTarget, incomplete: true, path });
    return { source, target, move: planMove([from, source], [to, target]) };
  }
  const dataBytes = mebibyte + 2 * chunk;
  const isBlank = (volume) => volume.bytes().equals(Buffer.alloc(volume.sizeBytes));

  /** Plays a sender that has the ticket, and gives the error that ends it. */
  async function speakAs(move, address, say) {
    const { scope, stop } = loggedScope("caller");
    const order = move.sender.order();
    const error = await attemptIn(scope, async (attempt) => {
      const socket = await dial(attempt.scope, address, order.name, new End(scope, order, () => {}).key);
      const peer = new Peer(attempt, socket, address);
      await peer.ask("hello", { version: wireVersion, digestKey: "00".repeat(16) });
      await say(peer);
    });
    await stop();
    return error;
  }

  beforeEach(async () => {
    [from, to] = await Promise.all([startNode(), startNode()]);
  });
  afterEach(() => Promise.all([from.stop(), to.stop()]));

  describe("copies", () => {
    for (const [thin, thinTarget] of [
      [true, true],
      [true, false],
      [false, true],
      [false, false],
    ]) {
      const word = (isThin) => (isThin ? "thin" : "thick");
      it(`a ${word(thin)} volume to a larger ${word(thinTarget)} one, with what was written and discarded meanwhile`, async () => {
        const { source, target, move } = prepare({ thin, thinTarget, targetBytes: sizeBytes + 2 * mebibyte });
        if (!thinTarget) target.write(0, target.sizeBytes);
        await move.start();
        assert.equal((await move.sender.reaches("CaughtUp")).fenced, false);
        source.write(3 * mebibyte + 4096, 4096);
        move.revise({ last: true });
        await move.sender.reaches("AwaitingClose");
        assert.equal(source.fence, move.uid);
        source.write(4096, 512);
        source.write(5 * mebibyte, Buffer.alloc(chunk));
        await source.discard(4 * chunk, 8 * chunk);
        await move.end();
        if (thinTarget) assert.ok(target.allocatedBytes() <= dataBytes - 7 * chunk, `${target.allocatedBytes()} bytes`);
      });
    }

    it("only the allocated blocks of a thin volume, and then only the changed ones", async () => {
      const { source, move } = prepare();
      await move.start();
      const first = await move.sender.reaches("CaughtUp");
      assert.deepEqual([first.sentBytes, first.totalBytes, first.doneBytes].map(Number), Array(3).fill(dataBytes));
      source.write(chunk, 512);
      source.write(2 * mebibyte, 2 * chunk);
      from.clock.skip(30_000);
      await move.sender.until(({ round, sentBytes }) => round === 2 && Number(sentBytes) === dataBytes + 3 * chunk);
      source.write(6 * mebibyte, 512);
      const last = await move.end();
      // The last round has read and compared one chunk, however much the volume holds.
      assert.deepEqual([last.sentBytes, last.totalBytes].map(Number), [dataBytes + 4 * chunk, chunk]);
      await eventually(() => assert.equal(source.snapshots, 0));
    });

    it("out of a pool that has become too full for snapshots", async () => {
      const { source, target, move } = prepare();
      await move.start();
      await move.sender.reaches("CaughtUp");
      from.volumes.cut = () => Promise.reject(new VolumeError("NoRoom", "the pool takes no more"));
      source.write(2 * mebibyte, chunk);
      from.clock.skip(30_000);
      await move.sender.until(({ sentBytes }) => Number(sentBytes) > dataBytes);
      // Against the old snapshot this would be no change.
      await source.discard(2 * mebibyte, chunk);
      await move.end();
      assert.ok(target.allocatedBytes() <= dataBytes + chunk && source.snapshots === 0);
    });

    it("two volumes at once, within one node", async () => {
      const moves = ["a", "b"].map((name) => {
        const source = from.add(name, sizeBytes, { thin: name === "a" });
        source.write(0, sizeBytes);
        return planMove([from, source], [from, from.add(`${name}-copy`, sizeBytes, { incomplete: true })]);
      });
      await Promise.all(moves.map((move) => move.start()));
      await Promise.all(moves.map((move) => move.end()));
    });

    it("whole chunks to a pool that does not zero them", async () => {
      const { source, target, move } = prepare();
      target.pool = { chunkBytes: BigInt(2 * mebibyte), zeroes: false };
      await move.start();
      await move.sender.reaches("CaughtUp");
      source.write(0, 512);
      await move.end();
      assert.equal(Math.floor(target.allocatedBytes() / mebibyte), 6);
    });

    it("no faster than its limit, with its progress and rate, until the limit is lifted", async () => {
      const { source, move } = prepare();
      source.write(0, sizeBytes);
      const startedAt = performance.now();
      await move.start({ bandwidthLimit: String(mebibyte) });
      const status = await move.sender.until(({ bytesPerSecond }) => Number(bytesPerSecond) > 0);
      assert.deepEqual([status.phase, Number(status.totalBytes)], ["Copying", sizeBytes]);
      assert.ok(Number(status.doneBytes) <= (mebibyte * (performance.now() - startedAt)) / 1000);
      assert.ok(Number(status.bytesPerSecond) <= mebibyte);
      move.sender.give({ bandwidthLimit: "0" });
      await move.sender.reaches("CaughtUp");
      // The pod does not wait for the limit.
      source.write(0, sizeBytes);
      move.sender.give({ bandwidthLimit: "1" });
      await move.end();
    });
  });

  describe("switches", () => {
    it("only when told, with the source's tags, and then stops listening", async () => {
      const { source, target, move } = prepare();
      Object.assign(source, { content: "xfs", check: "due" });
      await move.start();
      const { contents } = await move.end();
      assert.equal(target.incomplete, true);
      const { address } = move.sender.order().spec;
      move.receiver.give({ finish: contents, ticket: undefined });
      await move.receiver.reaches("Complete");
      assert.deepEqual([target.incomplete, target.content, target.check], [false, "xfs", "due"]);
      assert.equal(await isListening(address), false);
      await to.restart();
      await move.receiver.reaches("Complete");
      move.sender.give({}, "Delete");
      await eventually(() => assert.equal(move.sender.report()?.state, "Deleted"));
      assert.deepEqual([source.fence, source.snapshots], [move.uid, 0]);
    });

    it("not on what was verified before the pod had the volume again", async () => {
      const { source, move } = prepare();
      await move.start();
      const before = await move.end();
      move.revise({ last: false });
      assert.deepEqual([move.sender.status().digest, move.receiver.status().digest], ["", ""]);
      await move.sender.until(({ fenced }) => fenced === false);
      source.mounted = true;
      source.write(7 * mebibyte, 512);
      assert.notEqual((await move.end()).digest, before.digest);
    });

    it("back while the target's node is gone", async () => {
      const { source, move } = prepare();
      await move.start({ last: true });
      await move.sender.reaches("AwaitingClose");
      await to.stop();
      move.sender.give({ last: false });
      await eventually(() => assert.deepEqual([source.fence, source.snapshots], [undefined, 0]));
    });
  });

  describe("goes on", () => {
    for (const thin of [true, false]) {
      for (const lost of ["source", "target"]) {
        it(`after the ${lost}'s agent has started again, and mends a ${thin ? "thin" : "thick"} target that lost writes`, async () => {
          const { source, target, move } = prepare({ thin });
          await move.start();
          await move.end();
          const node = lost === "source" ? from : to;
          await node.stop();
          await target.discard(0, chunk);
          target.write(2 * mebibyte, 512);
          const sentBefore = lost === "source" ? 0 : Number(move.sender.status().sentBytes);
          await node.restart();
          await move.start();
          const { sentBytes } = await move.end();
          assert.equal(Number(sentBytes) - sentBefore, 4 * chunk, "only the piece that differs is sent again");
          await eventually(() => assert.deepEqual([source.snapshots, source.holds], [0, 0]));
        });
      }
    }

    it("from where its first copy had got", async () => {
      const { source, target, move } = prepare();
      source.write(0, sizeBytes);
      await move.start({ bandwidthLimit: String(4 * mebibyte) });
      await eventually(() => assert.ok(target.allocatedBytes() >= 4 * mebibyte));
      await from.restart();
      move.sender.give({ bandwidthLimit: "0" });
      assert.ok(Number((await move.end()).sentBytes) <= 5 * mebibyte);
    });

    it("through a change of ticket", async () => {
      const { move } = prepare();
      await move.start();
      await move.sender.reaches("CaughtUp");
      const ticket = newTicket();
      for (const end of [move.sender, move.receiver]) end.give({ ticket });
      assert.equal(Number((await move.end()).totalBytes), 0);
    });
  });

  describe("without the ticket", () => {
    it("has no listener before, or after", async () => {
      const { source, move } = prepare();
      move.receiver.give({ ticket: undefined });
      await move.receiver.complains("TicketExpired");
      assert.equal(move.receiver.status().port, 0);
      move.receiver.give({ ticket: move.sender.order().spec.ticket });
      await move.start();
      await move.sender.reaches("CaughtUp");
      const { address } = move.sender.order().spec;
      assert.equal(await isListening(address), true);
      move.receiver.take();
      move.sender.take();
      await eventually(async () => assert.deepEqual([await isListening(address), source.snapshots], [false, 0]));
      assert.deepEqual([move.sender.report(), move.receiver.report()], [undefined, undefined]);
    });

    for (const end of ["sender", "receiver"]) {
      it(`stops once the ${end}'s has expired`, async () => {
        const { source, target, move } = prepare();
        await move.start();
        await move.sender.reaches("CaughtUp");
        (end === "sender" ? from : to).clock.skip(3_600_000);
        await move[end].complains("TicketExpired");
        await eventually(() => assert.deepEqual([source.snapshots, target.filled], [0, false]));
        assert.equal(await isListening(move.sender.order().spec.address), end === "sender");
      });
    }

    it("takes nothing with another key, or from another volume with the same key", async () => {
      const { target, move } = prepare();
      const { ticket } = move.sender.order().spec;
      await move.start({ ticket: newTicket() });
      assert.match(await move.sender.complains("TicketRefused"), /does not have this move's ticket/);
      const other = from.add("other", sizeBytes);
      other.write(0, chunk);
      move.sender.give({ ticket, source: { name: other.name, uuid: other.uuid } });
      await move.sender.complains("TicketRefused");
      assert.ok(isBlank(target));
    });

    it("ends no handshake with a plain TLS client", async () => {
      const socket = connectTls({
        host: "127.0.0.1",
        port: portOf(await prepare().move.listen()),
        rejectUnauthorized: false,
      });
      await assert.rejects(once(socket, "secureConnect"), { code: /_ALERT_/ });
    });

    it("gives nothing to a server that shows a certificate instead", async () => {
      const validity = { notBefore: new Date(0), notAfter: new Date(Date.now() + 60_000) };
      const subject = { ...validity, subject: "CN=other", hosts: ["127.0.0.1"], usages: ["serverAuth"] };
      const heard = [];
      const server = createTlsServer(await issue(await newAuthority("other", validity), subject), (socket) =>
        socket.on("data", (bytes) => heard.push(bytes)).on("error", () => {}),
      );
      const { move } = prepare();
      move.sender.give({ address: await listenOn(server) });
      await move.sender.complains("Unreachable");
      assert.deepEqual(heard, []);
    });
  });

  describe("names", () => {
    it("a port that is closed, and one that does not answer", async () => {
      const server = createServer((socket) => socket.on("error", () => {}).resume());
      const address = await listenOn(server);
      const { move } = prepare();
      move.sender.give({ address });
      await once(server, "connection");
      from.clock.skip(10_000);
      const advice = `allow TCP port ${portOf(address)} between the nodes`;
      assert.match(
        await move.sender.complains("Unreachable"),
        new RegExp(`${address} \\(no answer in 10s\\); ${advice}`),
      );
      server.close();
      from.clock.skip(10_000);
      await move.sender.until(({ problem }) => problem.message.includes(`(ECONNREFUSED); ${advice}`));
    });

    it("a port that is taken, and listens once it is free", async () => {
      const server = createServer();
      const movePort = portOf(await listenOn(server));
      await to.stop();
      to = await startNode({ movePort });
      const { move } = prepare();
      move.receiver.give();
      assert.match(await move.receiver.complains("CannotListen"), new RegExp(`TCP port ${movePort}.*--move-port`));
      server.close();
      assert.equal((await move.receiver.reaches("Listening")).problem, undefined);
    });

    it("a pool that would fill, before it does", async () => {
      const { source, target, move } = prepare();
      source.write(0, sizeBytes);
      target.roomBytes = BigInt(3 * mebibyte);
      await move.start();
      assert.match(await move.sender.complains("TargetFull"), /thin pool pool has only .* to spare/);
      await move.receiver.complains("TargetFull");
      assert.ok(target.allocatedBytes() <= 4 * mebibyte);
    });

    it("a source that has outgrown the target", async () => {
      const { source, move } = prepare({ thin: false });
      await move.start();
      await move.sender.reaches("CaughtUp");
      Object.assign(source, { sizeBytes: 2 * sizeBytes, mounted: false });
      move.revise({ last: true });
      assert.equal(await move.sender.complains("TargetTooSmall"), "the source has 16Mi, and the target only 8Mi");
      assert.equal(move.receiver.status().digest, "");
    });

    it("the limit of 64 TiB", async () => {
      const { source, move } = prepare();
      source.sizeBytes = 2 ** 46 + 4 * mebibyte;
      await move.start();
      assert.match(await move.sender.complains("TooLarge"), /the limit for a move is 64Ti/);
    });

    it("a target that reads back other bytes", async () => {
      const { target, move } = prepare({ thin: false });
      target.write(6 * mebibyte, mebibyte);
      const { fill } = to.volumes;
      to.volumes.fill = async (...args) => ({ ...(await fill(...args)), zero: async () => {} });
      await move.start();
      assert.match(await move.sender.complains("DigestMismatch"), new RegExp(`from byte ${6 * mebibyte};`));
    });
  });

  describe("refuses, before any write,", () => {
    const write = (peer, offset = 0) => peer.write(offset, Buffer.alloc(chunk, 1));
    const more = (peer) => peer.ask("mapped", {});

    it("a delta on another base", async () => {
      const { target, move } = prepare();
      const error = await speakAs(move, await move.listen(), (peer) =>
        Promise.all([peer.ask("begin", { base: "another" }), write(peer), more(peer)]),
      );
      assert.deepEqual([error.reason, isBlank(target)], ["WrongBase", true]);
    });

    it("data outside a round, or past the volume's end", async () => {
      const { target, move } = prepare();
      const address = await move.listen();
      assert.match(
        (await speakAs(move, address, (peer) => write(peer).then(() => more(peer)))).message,
        /outside a round/,
      );
      const pastTheEnd = (peer) => Promise.all([peer.ask("begin", {}), write(peer, sizeBytes), more(peer)]);
      assert.match((await speakAs(move, address, pastTheEnd)).message, /which the target lacks/);
      assert.ok(isBlank(target));
    });

    it("a target that is complete", async () => {
      const { target, move } = prepare();
      target.incomplete = false;
      await move.start();
      assert.match(await move.sender.complains("TargetUnusable"), /is complete/);
      assert.ok(isBlank(target));
    });

    describe("on a loop device,", () => {
      needsRoot();

      it("a target that is mounted, even if LVM does not know; and keeps it from being mounted", async () => {
        const dir = await scratchDirectory();
        const release = atEnd(() => releaseLoopDevices(dir));
        const path = await attachLoopFile(join(dir, "disk"), sizeBytes);
        const mountPoint = await scratchDirectory();
        await run("mkfs.ext4", ["-q", path]);
        await run("mount", ["-o", "ro", path, mountPoint]);
        const { target, move } = prepare({ thin: false, path });
        const before = target.bytes();
        await move.start();
        assert.match(await move.sender.complains("TargetInUse"), /is mounted or open/);
        assert.ok(target.bytes().equals(before));
        await run("umount", [mountPoint]);
        // A mount namespace that was made meanwhile has a copy of the mount until then.
        await rmdir(mountPoint);
        await move.sender.reaches("CaughtUp");
        await assert.rejects(open(path, 0o200), { code: "EBUSY" });
        await move.end();
        await to.stop();
        await release();
      });
    });
  });
});
