import type { ReactNode } from "react";
import { Link } from "wouter";
import type { Block, GroupLayout } from "../../proto/page.ts";
import { percent, size } from "../format.ts";
import { Badge, LevelIcon, pathOf, To } from "./marks.tsx";

// A node's storage. All its bars have one scale: `fullBytes` is the whole width.

type Drawn = Omit<Block, "level" | "state"> & Partial<Block> & { look: string };

function Piece({ block, fullBytes }: { block: Drawn; fullBytes: number }): ReactNode {
  const { name, object, sizeBytes, level = "ok", state, look } = block;
  const title = [name, size(sizeBytes), state].filter(Boolean).join(", ");
  const props = { title, className: `block ${look} ${level}`, style: { width: `${percent(sizeBytes, fullBytes)}%` } };
  const label = (
    <span>
      <strong>
        {level !== "ok" && <LevelIcon level={level} />}
        {name}
      </strong>{" "}
      <small>{size(sizeBytes)}</small>
    </span>
  );
  return object ? (
    <Link {...props} href={pathOf(object)}>
      {label}
    </Link>
  ) : (
    <span {...props}>{label}</span>
  );
}

export function Strip({ name, blocks, fullBytes }: { name: ReactNode; blocks: Drawn[]; fullBytes: number }): ReactNode {
  return (
    <div className="strip">
      <span className="strip-name">{name}</span>
      <div className="blocks">
        {blocks.map((block) => (
          <Piece key={block.object + block.name} block={block} fullBytes={fullBytes} />
        ))}
      </div>
    </div>
  );
}

export function drawnAs(look: string, blocks: Block[]): Drawn[] {
  return blocks.map((block) => ({ ...block, look }));
}

function plain(look: string, name: string, sizeBytes: number): Drawn[] {
  return sizeBytes > 0 ? [{ look, name, sizeBytes, object: "" }] : [];
}

export function widthOf({ sizeBytes, disks, pools }: GroupLayout): number {
  const sum = (blocks: Block[]): number => blocks.reduce((total, each) => total + each.sizeBytes, 0);
  return Math.max(sizeBytes, sum(disks), ...pools.map(({ volumes }) => sum(volumes)));
}

export function Group({ group, fullBytes }: { group: GroupLayout; fullBytes: number }): ReactNode {
  const { name, vgName, sizeBytes, freeBytes, disks, volumes, pools } = group;
  const contents = [
    ...pools.flatMap((pool) => plain("thin", `Thin pool ${pool.name}`, pool.sizeBytes)),
    ...drawnAs("volume", volumes),
  ];
  const otherBytes = contents.reduce((rest, each) => rest - each.sizeBytes, sizeBytes - freeBytes);
  const rest = [...plain("disk", "Metadata and other", otherBytes), ...plain("free", "Free", freeBytes)];
  return (
    <div className="group">
      <div className="group-head">
        <h3>
          <To kind="group" name={name}>
            Group {vgName}
          </To>
        </h3>
        <Badge {...group} />
        <span className="faint">{sizeBytes > 0 && `${size(freeBytes)} of ${size(sizeBytes)} free`}</span>
      </div>
      {group.note && <p>{group.note}</p>}
      <Strip name="Disks" blocks={drawnAs("disk", disks)} fullBytes={fullBytes} />
      <Strip name="Contents" blocks={[...contents, ...rest]} fullBytes={fullBytes} />
      {pools.map((pool) => (
        <div key={pool.name}>
          <Strip
            name={`Pool ${pool.name}`}
            blocks={[
              ...plain("written", "Written", pool.usedBytes),
              ...plain("free", "Unwritten", pool.sizeBytes - pool.usedBytes),
            ]}
            fullBytes={fullBytes}
          />
          <Strip
            name={`${Math.round(percent(pool.promisedBytes, pool.sizeBytes))}% promised`}
            blocks={drawnAs("volume", pool.volumes)}
            fullBytes={fullBytes}
          />
        </div>
      ))}
    </div>
  );
}
