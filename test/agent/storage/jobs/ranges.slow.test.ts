import assert from "node:assert/strict";
import { open, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Programs } from "../../../../agent/programs.ts";
import { rangesOf } from "../../../../agent/storage/jobs/ranges.ts";
import { scratchDirectory } from "../../../support/clean-up.ts";
import { loggedScope } from "../../../support/rig.ts";

const [blocks, blocksPerWrite] = [2 ** 21, 2 ** 14];

/** No two of its blocks follow one another in the pool, so each has a line of its own in a dump. */
async function describeScatteredVolume(path: string) {
  const file = await open(path, "w");
  await file.write(
    `<superblock uuid="" time="0" transaction="1" data_block_size="128" nr_data_blocks="${blocks}">
    <device dev_id="1" mapped_blocks="${blocks}" transaction="0" creation_time="0" snap_time="0">\n`,
  );
  const mapping = (block) => `<single_mapping origin_block="${block}" data_block="${blocks - 1 - block}" time="0"/>\n`;
  for (let first = 0; first < blocks; first += blocksPerWrite)
    await file.write(Array.from({ length: blocksPerWrite }, (_, at) => mapping(first + at)).join(""));
  await file.write("</device></superblock>\n");
  await file.close();
}

describe("the wipe of a scattered thin volume of 128 GiB", () => {
  it("finds all of it with the real thin_dump", async function () {
    this.timeout(600_000);
    const { scope, stop } = loggedScope("ranges");
    const programs = new Programs(scope, process.env, 600_000);
    const pool = { name: "pool", type: "pool", devicePath: join(await scratchDirectory(), "pool") };
    const [xml, metadata] = [`${pool.devicePath}.xml`, `${pool.devicePath}_tmeta`];
    await describeScatteredVolume(xml);
    await writeFile(metadata, "");
    await truncate(metadata, 2 ** 27);
    await programs.run("thin_restore", ["--quiet", "--input", xml, "--output", metadata]);
    // The metadata is in a file, which no kernel has open, so there is no snapshot of it to take.
    const offline = {
      run: async (program, args, options) =>
        program === "dmsetup" ? "" : programs.run(program, args.slice(1), options),
    };
    const sizeBytes = 128n * 2n ** 30n;
    const volume = { type: "thin", active: true, pool: "pool", thinId: "1", devicePath: "/dev/x", sizeBytes };
    const ranges = await rangesOf(offline, { group: { volumes: [pool] }, volume, mapped: true }).finally(stop);
    assert.deepEqual([...ranges], [{ path: "/dev/x", offset: 0n, length: sizeBytes }]);
  });
});
