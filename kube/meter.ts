/** Label values must come from a bounded set: on the hub never an object's or a node's name. */
export type Labels = Record<string, string>;
export type Sample = readonly [value: number, labels?: Labels];

export interface Metric {
  name: string;
  help: string;
  labelNames?: readonly string[];
}

/** Where measurements go. Asking twice for one metric gives the same one. */
export interface Meter {
  /** Gives the function that adds to it. Adding 0 makes a series exist, so that its first increase shows. */
  counter(metric: Metric): (labels?: Labels, amount?: number) => void;
  /** Gives the function that records a duration. */
  histogram(metric: Metric): (seconds: number, labels?: Labels) => void;
  /** `read` is called at each scrape, and samples with equal labels add up. Gives the function that removes it. */
  gauge(metric: Metric, read: () => Iterable<Sample>): () => void;
  /** A counter that something else keeps, such as the kernel, and that is read at each scrape. The same way out. */
  total(metric: Metric, read: () => Promise<Sample[]>): () => void;
}

const ignore = (): void => {};

/** For a process that nobody scrapes, which then need not load the Prometheus client. */
export const noMeter: Meter = {
  counter: () => ignore,
  histogram: () => ignore,
  gauge: () => ignore,
  total: () => ignore,
};

/** One sample for each of `values`, so that a count of none reads 0. What `classify` gives beside them is left out. */
export function countBy<T>(
  label: string,
  values: readonly string[],
  items: Iterable<T>,
  classify: (item: T) => string | undefined,
): Sample[] {
  const counts = new Map(values.map((value) => [value, 0]));
  for (const item of items) {
    const value = classify(item);
    if (value !== undefined && counts.has(value)) counts.set(value, (counts.get(value) ?? 0) + 1);
  }
  return [...counts].map(([value, count]) => [count, { [label]: value }]);
}
