import type { WebSocket } from "ws";
import { z } from "zod";
import { messageOf } from "../../kube/log.ts";
import type { Scope } from "../../kube/scope.ts";
import { Wakeup } from "../../kube/wakeup.ts";
import type { Push } from "../../proto/page.ts";
import type { Sources } from "./sources.ts";

const subscriptions = z.array(z.string()).max(32);
const leastPauseMs = 50;

interface Page {
  /** What it has last been sent of each view that it shows. */
  sent: Map<string, string>;
  /** The version of the sources that those are of. */
  version?: string;
}

/** The open pages. Each is sent only the views that have changed, and one that stalls only their newest state. */
export class Pages {
  readonly #pages = new Map<WebSocket, Page>();
  readonly #sources: Pick<Sources, "version">;
  readonly #view: (subscription: string) => unknown;
  readonly #opened: Wakeup;

  constructor(scope: Scope, sources: Pick<Sources, "version">, view: (subscription: string) => unknown) {
    this.#sources = sources;
    this.#view = view;
    this.#opened = new Wakeup(scope);
    scope.spawn("pages", () => this.#run(scope));
  }

  add(socket: WebSocket): void {
    const page: Page = { sent: new Map() };
    this.#pages.set(socket, page);
    this.#opened.wake();
    socket.on("error", () => socket.terminate());
    socket.on("close", () => this.#pages.delete(socket));
    socket.on("message", (data: Buffer) => {
      try {
        const wanted = subscriptions.parse(JSON.parse(data.toString()));
        page.sent = new Map(wanted.map((key) => [key, page.sent.get(key) ?? ""]));
        page.version = undefined;
        this.#update(socket, page);
      } catch {
        socket.close(1008, "a message is a list of at most 32 subscriptions");
      }
    });
  }

  async #run(scope: Scope): Promise<never> {
    for (;;) {
      if (this.#pages.size === 0) await this.#opened.pause();
      const startedAt = scope.clock.elapsed();
      for (const [socket, page] of this.#pages) this.#update(socket, page);
      // A large fleet that keeps changing leaves the watches a third of the time.
      await scope.sleep(Math.max(leastPauseMs, (scope.clock.elapsed() - startedAt) / 2));
    }
  }

  #update(socket: WebSocket, page: Page): void {
    const { version } = this.#sources;
    if (page.version === version || socket.bufferedAmount > 0) return;
    page.version = version;
    for (const [subscription, before] of page.sent) {
      const text = JSON.stringify(this.#pushFor(subscription));
      if (text !== before) socket.send(text);
      page.sent.set(subscription, text);
    }
  }

  #pushFor(subscription: string): Push {
    try {
      return { subscription, value: this.#view(subscription) };
    } catch (error) {
      return { subscription, error: error instanceof z.ZodError ? z.prettifyError(error) : messageOf(error) };
    }
  }
}
