import { createContext, type ReactNode, use, useEffect, useRef, useState } from "react";
import type { Action, Forecast } from "../../proto/page.ts";
import { post, useSession } from "../live.ts";
import { Copyable, LevelIcon } from "./marks.tsx";

interface Kind {
  verb: string;
  /** What the user may set, by the action's field. */
  fields?: Record<string, string>;
}

const kinds: Record<Action["type"], Kind> = {
  startMaintenance: { verb: "Start maintenance", fields: { reason: "Reason (optional)" } },
  finishMaintenance: { verb: "Finish maintenance" },
  pauseRollout: { verb: "Pause" },
  resumeRollout: { verb: "Resume" },
  promoteRollout: { verb: "Promote" },
  backUp: { verb: "Back up now", fields: { store: "Store (if there are several)" } },
  restore: { verb: "Restore to a new claim", fields: { newClaim: "Name of the new claim" } },
  move: { verb: "Move", fields: { toNode: "To node (empty for the best fit)" } },
};

interface Asked {
  action: Action;
  subject: string;
}

type Stage =
  { at: "forecasting" | "confirming" } | { at: "asking"; forecast: Forecast } | { at: "failed" | "done"; text: string };

const typingPauseMs = 400;

function failed(error: Error): Stage {
  return { at: "failed", text: error.message };
}

function Outcome({ stage }: { stage: Stage }): ReactNode {
  if (stage.at === "asking") {
    return (
      <>
        <pre tabIndex={0}>
          {stage.forecast.text.split(/(?<=\n)/).map((line, at) => (
            // The rows of a table keep their columns, and sentences wrap.
            <span key={at} className={line.includes("   ") ? "row" : undefined}>
              {line}
            </span>
          ))}
        </pre>
        <Copyable text={stage.forecast.command} />
      </>
    );
  }
  if (!("text" in stage)) return <p className="faint">Asking the cluster…</p>;
  return (
    <p className="outcome">
      <LevelIcon level={stage.at === "done" ? "ok" : "error"} />
      {stage.text}
    </p>
  );
}

function Dialog({ asked, onClose }: { asked: Asked; onClose: () => void }): ReactNode {
  const [action, setAction] = useState(asked.action);
  const [stage, setStage] = useState<Stage>({ at: "forecasting" });
  const dialog = useRef<HTMLDialogElement>(null);
  const { verb, fields = {} } = kinds[action.type];
  useEffect(() => dialog.current?.showModal(), []);
  useEffect(() => {
    let isCurrent = true;
    async function ask(): Promise<void> {
      const next = await post<Forecast>("forecast", action).then(
        (forecast): Stage => ({ at: "asking", forecast }),
        failed,
      );
      if (isCurrent) setStage(next);
    }
    const timer = setTimeout(() => void ask(), action === asked.action ? 0 : typingPauseMs);
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [action, asked]);

  function edit(field: string, value: string): void {
    setStage({ at: "forecasting" });
    setAction({ ...action, [field]: value });
  }

  function confirm(): void {
    if (stage.at !== "asking") return;
    setStage({ at: "confirming" });
    void post<string>("confirm", { id: stage.forecast.id })
      .then((text): Stage => ({ at: "done", text }), failed)
      .then(setStage);
  }

  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby="dialog-title">
      <h2 id="dialog-title">
        {verb}: {asked.subject}
      </h2>
      {Object.entries(fields).map(([field, label]) => (
        <label key={field}>
          {label}
          <input
            value={(action as Record<string, string>)[field] ?? ""}
            disabled={stage.at === "confirming" || stage.at === "done"}
            onChange={({ target }) => edit(field, target.value)}
          />
        </label>
      ))}
      <div role="status">
        <Outcome stage={stage} />
      </div>
      <div className="buttons">
        <button type="button" onClick={() => dialog.current?.close()}>
          {stage.at === "done" || stage.at === "confirming" ? "Close" : "Cancel"}
        </button>
        {stage.at !== "done" && (
          <button type="button" className="primary" disabled={stage.at !== "asking"} onClick={confirm}>
            {verb}
          </button>
        )}
      </div>
    </dialog>
  );
}

const Ask = createContext<(asked: Asked) => void>(() => {});

/** The dialog lives here, since the button that opened it may well be gone once the action has taken effect. */
export function Actions({ children }: { children: ReactNode }): ReactNode {
  const [asked, setAsked] = useState<Asked>();
  return (
    <Ask value={setAsked}>
      {children}
      {asked && <Dialog asked={asked} onClose={() => setAsked(undefined)} />}
    </Ask>
  );
}

export function ActionButton(asked: Asked): ReactNode {
  const ask = use(Ask);
  if (useSession()?.readOnly !== false) return null;
  return (
    <button type="button" className="action" onClick={() => ask(asked)}>
      {kinds[asked.action.type].verb}
    </button>
  );
}
