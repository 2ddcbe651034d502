import { type ComponentType, lazy, type ReactNode, Suspense } from "react";
import type * as charts from "./charts.tsx";

/** The library of charts is half of the page's code, and the first paint does not wait for it. */
function late<Props extends object>(pick: (all: typeof charts) => ComponentType<Props>): (props: Props) => ReactNode {
  const Chart = lazy(async () => ({ default: pick(await import("./charts.tsx")) }));
  return (props) => (
    <Suspense fallback={<div aria-busy />}>
      <Chart {...props} />
    </Suspense>
  );
}

export const Ring = late((all) => all.Ring);
export const SpaceChart = late((all) => all.SpaceChart);
export const Timeline = late((all) => all.Timeline);
