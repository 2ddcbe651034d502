import { useCallback, useState, useSyncExternalStore } from "react";
import type { Push, Session, Subscriptions, ViewName, Views } from "../proto/page.ts";

/** Every address begins with the token. */
export const base = `/${location.pathname.split("/")[1]}`;

const reconnectMs = 1000;
/** Several beats of the session. A suspended command, or a tunnel that has lost its far end, closes nothing. */
const silenceMs = 45_000;
const listeners = new Map<string, Set<() => void>>();
const answers = new Map<string, Push>();
const linkListeners = new Set<() => void>();
let socket: WebSocket;
let lostAt = "";
let isAnnouncing = false;
let silence: ReturnType<typeof setTimeout> | undefined;

/** Once for all that one render has changed. */
function announce(): void {
  if (isAnnouncing) return;
  isAnnouncing = true;
  queueMicrotask(() => {
    isAnnouncing = false;
    for (const key of answers.keys()) if (!listeners.has(key)) answers.delete(key);
    if (socket.readyState === WebSocket.OPEN)
      socket.send(JSON.stringify([...listeners.keys()] satisfies Subscriptions));
  });
}

function setLostAt(time: string): void {
  lostAt = time;
  for (const listener of linkListeners) listener();
}

function heard(): void {
  const time = new Date().toISOString();
  setLostAt("");
  clearTimeout(silence);
  silence = setTimeout(() => setLostAt(lostAt || time), silenceMs);
}

function connect(): void {
  socket = new WebSocket(`ws://${location.host}${base}/live`);
  socket.onopen = () => {
    heard();
    announce();
  };
  socket.onmessage = ({ data }: MessageEvent<string>) => {
    heard();
    const push = JSON.parse(data) as Push;
    answers.set(push.subscription, push);
    for (const listener of listeners.get(push.subscription) ?? []) listener();
  };
  socket.onclose = () => {
    setLostAt(lostAt || new Date().toISOString());
    setTimeout(connect, reconnectMs);
  };
}

connect();

/** Undefined until the first answer. After a change of the argument it stays as it was until the next, and so does not flicker. */
export function useView<Name extends ViewName>(view: Name, argument: Views[Name][0]): Views[Name][1] | undefined {
  const key = JSON.stringify([view, argument]);
  const subscribe = useCallback(
    (listener: () => void) => {
      const own = listeners.get(key) ?? new Set();
      listeners.set(key, own.add(listener));
      announce();
      return () => {
        own.delete(listener);
        if (own.size === 0) listeners.delete(key);
        announce();
      };
    },
    [key],
  );
  const current = useSyncExternalStore(subscribe, () => answers.get(key));
  const [last, setLast] = useState(current);
  if (current && current !== last) setLast(current);
  const { value, error } = current ?? last ?? {};
  if (error) throw new Error(error);
  return value as Views[Name][1] | undefined;
}

export function useSession(): Session | undefined {
  return useView("session", null);
}

function onLink(listener: () => void): () => void {
  linkListeners.add(listener);
  return () => linkListeners.delete(listener);
}

/** Since when the command has not answered. Empty while it does. */
export function useLostAt(): string {
  return useSyncExternalStore(onLink, () => lostAt);
}

export async function post<T>(path: "forecast" | "confirm", body: object): Promise<T> {
  const headers = { "content-type": "application/json" };
  const response = await fetch(`${base}/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return (await response.json()) as T;
}
