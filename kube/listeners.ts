/** A set of callbacks, each of which can be removed. */
export class Listeners<Arguments extends unknown[] = []> {
  readonly #callbacks = new Set<(...values: Arguments) => void>();
  readonly #onError: (error: unknown) => void;

  /** One callback that throws must not keep the news from the others, so its error goes to the log. */
  constructor(log: { error(fields: object, message: string): void }) {
    this.#onError = (err) => log.error({ err }, "listener failed");
  }

  /** Returns the function that removes the callback. */
  add(callback: (...values: Arguments) => void): () => void {
    this.#callbacks.add(callback);
    return () => void this.#callbacks.delete(callback);
  }

  emit(...values: Arguments): void {
    for (const callback of this.#callbacks) {
      try {
        callback(...values);
      } catch (error) {
        this.#onError(error);
      }
    }
  }
}
