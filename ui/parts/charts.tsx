import type { ReactNode } from "react";
import { Bar, BarChart, CartesianGrid, Pie, PieChart, Scatter, ScatterChart, Tooltip, XAxis, YAxis } from "recharts";
import type { Moment, Space } from "../../proto/page.ts";
import { dateAndTime, size, useNow } from "../format.ts";
import { levels, spaceParts } from "./marks.tsx";

// Each chart's figures are also written out beside it, so the drawing is hidden from screen readers.

const still = { isAnimationActive: false };
const common = { responsive: true, accessibilityLayer: false, width: "100%" } as const;
const axis = { tickLine: false, axisLine: false, tick: { fill: "var(--faint)", fontSize: 12 } };
const tooltip = { ...still, cursor: false, wrapperClassName: "tooltip" };

export function SpaceChart({ spaces }: { spaces: Space[] }): ReactNode {
  const largest = Math.max(...spaces.map(({ sizeBytes }) => sizeBytes));
  return (
    <div aria-hidden>
      <BarChart {...common} height={30 + 34 * spaces.length} data={spaces} layout="vertical" margin={{ right: 8 }}>
        <XAxis {...axis} type="number" domain={[0, largest]} ticks={[0, largest / 2, largest]} tickFormatter={size} />
        <YAxis {...axis} type="category" dataKey="name" width={84} />
        <Tooltip {...tooltip} formatter={(bytes) => size(Number(bytes))} />
        {spaceParts.map(([field, name, fill]) => (
          <Bar
            key={field}
            {...still}
            dataKey={field}
            name={name}
            fill={fill}
            stroke="var(--card)"
            stackId="all"
            barSize={20}
          />
        ))}
      </BarChart>
    </div>
  );
}

export function Ring({ parts, children }: { parts: { value: number; fill: string }[]; children: string }): ReactNode {
  return (
    <div className="ring" aria-hidden>
      <PieChart accessibilityLayer={false} width={120} height={120} margin={{}}>
        <Pie
          {...still}
          data={parts}
          dataKey="value"
          innerRadius={44}
          outerRadius={59}
          startAngle={90}
          endAngle={-270}
          stroke="var(--card)"
          rootTabIndex={-1}
        />
      </PieChart>
      <strong>{children}</strong>
    </div>
  );
}

const lanes = ["Snapshot", "Backup"];
const hourMs = 3_600_000;

type Point = Moment & { time: number; lane: number };

function Dot({ cx = 0, cy = 0, payload }: { cx?: number; cy?: number; payload?: Point }): ReactNode {
  if (!payload) return null;
  const { Icon } = levels[payload.level];
  return (
    <g className={`dot ${payload.level}`}>
      <title>{`${payload.name}, ${dateAndTime(payload.at)}`}</title>
      <circle cx={cx} cy={cy} r={10} />
      <Icon x={cx - 6} y={cy - 6} size={12} strokeWidth={3} />
    </g>
  );
}

export function Timeline({ moments }: { moments: Moment[] }): ReactNode {
  const nowMs = useNow();
  const points = moments.map((each): Point => ({ ...each, time: Date.parse(each.at), lane: lanes.indexOf(each.kind) }));
  const from = Math.min(nowMs - hourMs, ...points.map(({ time }) => time));
  const ticks = [0, 1, 2, 3].map((at) => from + ((nowMs - from) * at) / 3);
  return (
    <div aria-hidden>
      <ScatterChart {...common} height={140} margin={{ right: 16, top: 4 }}>
        <CartesianGrid vertical={false} stroke="var(--line)" horizontalValues={[0, 1]} syncWithTicks />
        <XAxis
          {...axis}
          type="number"
          dataKey="time"
          domain={[from, nowMs]}
          ticks={ticks}
          padding={{ left: 16 }}
          tickFormatter={(time: number) => dateAndTime(time)}
        />
        <YAxis
          {...axis}
          type="number"
          dataKey="lane"
          domain={[-0.5, 1.5]}
          ticks={[0, 1]}
          width={76}
          tickFormatter={(lane: number) => `${lanes[lane]}s`}
        />
        <Scatter {...still} data={points} shape={<Dot />} />
      </ScatterChart>
    </div>
  );
}
