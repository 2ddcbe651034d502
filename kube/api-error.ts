export interface StatusCause {
  reason?: string;
  field?: string;
  message?: string;
}

/** The body with which the API server explains a failure. */
export interface FailureStatus {
  code?: number;
  reason?: string;
  message?: string;
  details?: { kind?: string; name?: string; causes?: StatusCause[] };
}

/** An answer from the API server that is not a success. Its message can echo what was sent: log only `summary`. */
export class ApiError extends Error {
  override readonly name = "ApiError";
  readonly code: number;
  readonly reason: string;
  readonly causes: StatusCause[];
  /** The request and the code, with nothing from either body. */
  readonly summary: string;

  constructor(request: string, code: number, status: FailureStatus) {
    const summary = `${request}: ${code} ${status.reason ?? ""}`.trimEnd();
    super(status.message ?? summary);
    this.code = code;
    this.reason = status.reason ?? "";
    this.causes = status.details?.causes ?? [];
    this.summary = summary;
  }
}

export function hasCode(error: unknown, ...codes: number[]): error is ApiError {
  return error instanceof ApiError && codes.includes(error.code);
}

/** A server-side apply met a field that another manager owns. Trying again would not help. */
export function isFieldConflict(error: unknown): error is ApiError {
  return hasCode(error, 409) && error.causes.some(({ reason }) => reason === "FieldManagerConflict");
}

/** The object changed since it was read. */
export function isStale(error: unknown): boolean {
  return hasCode(error, 409) && !isFieldConflict(error);
}

/**
 * Runs a read and a write again while the write meets an object that has changed. `action` must read afresh, at least
 * when it is a retry. A reconciler seldom needs this: it throws, and its queue brings the next pass.
 */
export async function retryOnConflict<T>(
  action: (isRetry: boolean) => Promise<T>,
  { attempts = 10, when = isStale }: { attempts?: number; when?: (error: unknown) => boolean } = {},
): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await action(attempt > 1);
    } catch (error) {
      if (attempt >= attempts || !when(error)) throw error;
    }
  }
}

/** Gives undefined where the request fails with one of the codes. */
export async function ignoring<T>(codes: number[], request: Promise<T>): Promise<T | undefined> {
  try {
    return await request;
  } catch (error) {
    if (hasCode(error, ...codes)) return undefined;
    throw error;
  }
}
