import type { Dice } from "./dice.ts";
import type { Model } from "./model.ts";
import type { Stage } from "./stage.ts";

/** A fault strikes, and gives the function that ends it. */
type Fault = (stage: Stage, dice: Dice, model: Model) => Promise<(() => unknown) | undefined>;

async function kill(stage: Stage, name: string) {
  const daemon = stage.daemon(name);
  if (daemon.pid === undefined) return undefined;
  await daemon.kill();
  return () => stage.start(name);
}

/** A command that does nothing may truly fail a creation. One that acted first may not. */
function lvmFault(shell: string): Fault {
  return async (stage, dice, model) => {
    const command = dice.pick(["lvcreate", "lvcreate", "lvextend", "lvremove", "lvchange", "fullreport"]);
    if (command === "lvcreate" && !shell.startsWith("lvm")) model.creationMayFail = true;
    return (await stage.lvm.fault(command, shell)).lift;
  };
}

export const kills: Record<string, Fault> = {
  "kill the hub": (stage) => kill(stage, "hub"),
  "kill an agent": (stage, dice) => kill(stage, dice.pick(stage.nodes).name),
};

export const outage: Record<string, Fault> = {
  "kill the API server": (stage) => stage.restartApiServer(),
};

export const disturbances: Record<string, Fault> = {
  "cut the streams": async (stage) => stage.streams.cut(),
  "cut the API connections": async (stage) => stage.api.cutConnections(),
  async "delay some watches"(stage, dice) {
    const half = dice.below(2);
    const open = stage.api.calls.filter(({ isWatch, response }) => isWatch && !response.closed);
    const delayed = open.filter((_, at) => at % 2 === half);
    for (const { response } of delayed) response.cork();
    return () => delayed.forEach(({ response }) => response.uncork());
  },
  async "lose the answer to a write"(stage) {
    stage.api.fault = ({ method, response }, forward) => {
      if (method === "GET") return false;
      stage.api.fault = undefined;
      forward(() => !response.destroy());
      return true;
    };
    return () => {
      stage.api.fault = undefined;
    };
  },
  "fail an LVM command": lvmFault("exit 5"),
  "hang an LVM command": lvmFault("hold; exit 5"),
  "fail an LVM command after it has acted": lvmFault('lvm "$@"; exit 5'),
  "hang an LVM command after it has acted": lvmFault('lvm "$@"; hold'),
};
