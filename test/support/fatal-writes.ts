const ofClaims =
  /\/(lvmlogicalvolumes|persistentvolumes|persistentvolumeclaims|pods)(?:\/[^/]+(\/status|\/eviction)?)?$/;

/**
 * Kills a hub that reaches the API server through the proxy. `onRestart` runs after each start. Only writes to
 * `paths` count, whose groups are the resource and the subresource.
 */
export function hubKiller(proxy, hub, onRestart: () => unknown, paths = ofClaims) {
  const killer = {
    /** Ends once the hub runs again. */
    reviving: Promise.resolve(),
    /**
     * The fatal write reaches the API server, but the hub gets no answer and no further write through. Each write of
     * which `isFatal` says so is such a one. Gives the list that those writes are noted in.
     */
    killAfter(isFatal: (write: string, likeness: string) => boolean, whileDead = async () => {}) {
      const fatal = [];
      let isDead = false;
      async function revive() {
        await hub.stop();
        proxy.cutConnections();
        await whileDead();
        isDead = false;
        await hub.restart();
        await onRestart();
      }
      proxy.fault = ({ method, url, incoming, response }, forward) => {
        const [, plural, subresource = ""] = paths.exec(url.pathname) ?? [];
        if (method === "GET" || !plural || url.searchParams.has("dryRun")) return false;
        if (isDead || response.closed) return true;
        const write = `${method} ${plural}${subresource}`;
        if (!isFatal(write, `${write} ${incoming.headers["content-length"]}`)) return false;
        isDead = true;
        // A write that the last hub sent as it died can arrive this late, and ends without an answer.
        const ended = new Promise((resolve) => {
          response.once("close", resolve);
          forward(() => Boolean(resolve(undefined)));
        });
        void ended.then(() => {
          fatal.push(write);
          killer.reviving = killer.reviving.then(revive);
        });
        return true;
      };
      return fatal;
    },
    async spare() {
      await killer.reviving;
      proxy.fault = undefined;
      await killer.reviving;
    },
  };
  return killer;
}
