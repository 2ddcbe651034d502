import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import type { Labels, Meter, Metric, Sample } from "./meter.ts";

const bucketsSeconds = [0.005, 0.025, 0.1, 0.5, 2.5, 10, 60];

/** Keeps measurements for Prometheus, beside those of the process itself. */
export class PrometheusMeter implements Meter {
  readonly #registry = new Registry();
  readonly #readers = new Map<string, Set<() => Iterable<Sample>>>();

  constructor() {
    // At the default of 10 ms, watching the event loop would be most of what an idle agent does.
    collectDefaultMetrics({ register: this.#registry, eventLoopMonitoringPrecision: 250 });
    // These would count that interval as lag.
    for (const figure of ["min", "max", "mean", "stddev", "p50", "p90", "p99"]) {
      this.#registry.removeSingleMetric(`nodejs_eventloop_lag_${figure}_seconds`);
    }
    // These gauges are named like counters, which Prometheus's linter refuses.
    for (const name of ["handles", "requests", "resources"]) {
      this.#registry.removeSingleMetric(`nodejs_active_${name}_total`);
    }
  }

  get contentType(): string {
    return this.#registry.contentType;
  }

  scrape(): Promise<string> {
    return this.#registry.metrics();
  }

  counter(metric: Metric): (labels?: Labels, amount?: number) => void {
    const counter = this.#known<Counter>(metric) ?? new Counter(this.#configuration(metric));
    return (labels = {}, amount = 1) => counter.inc(labels, amount);
  }

  histogram(metric: Metric): (seconds: number, labels?: Labels) => void {
    const histogram =
      this.#known<Histogram>(metric) ?? new Histogram({ ...this.#configuration(metric), buckets: bucketsSeconds });
    return (seconds, labels = {}) => histogram.observe(labels, seconds);
  }

  gauge(metric: Metric, read: () => Iterable<Sample>): () => void {
    const readers = this.#readers.get(metric.name) ?? this.#addGauge(metric);
    readers.add(read);
    return () => readers.delete(read);
  }

  total(metric: Metric, read: () => Promise<Sample[]>): () => void {
    const counter: Counter = new Counter({
      ...this.#configuration(metric),
      async collect() {
        const samples = await read();
        counter.reset();
        for (const [value, labels = {}] of samples) counter.inc(labels, value);
      },
    });
    return () => this.#registry.removeSingleMetric(metric.name);
  }

  #addGauge(metric: Metric): Set<() => Iterable<Sample>> {
    const readers = new Set<() => Iterable<Sample>>();
    this.#readers.set(metric.name, readers);
    const gauge: Gauge = new Gauge({
      ...this.#configuration(metric),
      collect() {
        gauge.reset();
        // A gauge without labels is reset to 0, which nobody has seen.
        gauge.remove({});
        for (const read of readers) for (const [value, labels = {}] of read()) gauge.inc(labels, value);
      },
    });
    return readers;
  }

  #known<T>({ name }: Metric): T | undefined {
    return this.#registry.getSingleMetric(name) as T | undefined;
  }

  #configuration(metric: Metric): Metric & { registers: Registry[] } {
    return { ...metric, registers: [this.#registry] };
  }
}
