type Logs = Map<string, () => string>;

const shown = new Set<Logs>();

/** Has these logs printed whenever a test or a hook fails, until the function returned is called. */
export function showOnFailure(logs: Logs): () => void {
  shown.add(logs);
  return () => shown.delete(logs);
}

export function printLogs(): void {
  for (const [title, read] of [...shown].flatMap((logs) => [...logs]))
    console.log(`--- The end of ${title}\n${read().trimEnd().split("\n").slice(-60).join("\n")}\n---`);
}
