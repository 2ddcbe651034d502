import { connect } from "node:net";
import { createInterface } from "node:readline";
import type { Daemon } from "../../../cli/sandbox/daemon.ts";

/** In QEMU's working directory. */
export const monitorSocket = "monitor";

/** A client of QMP, the protocol of QEMU's monitor. It connects for each command, so that any process may send one. */
export class Monitor {
  readonly #qemu: Daemon;

  constructor(qemu: Daemon) {
    this.#qemu = qemu;
  }

  send(execute: string, args: object = {}): Promise<void> {
    return this.#converse(execute, args, (message) => message.id === execute);
  }

  /** Returns when the guest's kernel has let the device go. */
  unplug(id: string): Promise<void> {
    return this.#converse("device_del", { id }, ({ event, data }) => event === "DEVICE_DELETED" && data.device === id);
  }

  async #converse(execute: string, args: object, isLast: (message) => boolean): Promise<void> {
    const what = `${execute} ${JSON.stringify(args)}`;
    // A socket's path must be short, which the guest's directory need not be.
    const socket = connect(`/proc/${this.#qemu.pid}/cwd/${monitorSocket}`);
    socket.setTimeout(60_000, () => socket.destroy(new Error(`${what}: no answer from QEMU`)));
    for (const command of [{ execute: "qmp_capabilities" }, { execute, arguments: args, id: execute }])
      socket.write(`${JSON.stringify(command)}\n`);
    try {
      for await (const line of createInterface(socket)) {
        const message = JSON.parse(line);
        if (message.error) throw new Error(`${what}: ${message.error.desc}`);
        if (isLast(message)) return;
      }
      throw new Error(`${what}: the guest stopped`);
    } finally {
      socket.destroy();
    }
  }
}
