import { signal } from "@preact/signals";
import createClient from "openapi-fetch";
import type { paths } from "./schema";

const PAGE = 1000;
const PATIENCE_MS = 60_000;

/** Empty if a proxy sets the bearer. */
export const token = signal("");
/** Why the API has last refused the bearer. */
export const rejection = signal<Error | null>(null);

export class ApiError extends Error {
  constructor(
    message: string,
    readonly code: string,
  ) {
    super(message);
  }
}

export const api = createClient<paths>({
  baseUrl: new URL(".", location.href).href,
  fetch(request) {
    if (token.value && !request.headers.has("Authorization")) {
      request.headers.set("Authorization", `Bearer ${token.value}`);
    }
    const isStream = request.headers.get("Accept") === "text/event-stream";
    const limits = isStream ? [request.signal] : [request.signal, AbortSignal.timeout(PATIENCE_MS)];
    return fetch(request, { signal: AbortSignal.any(limits) });
  },
});

type Asked<T> = Promise<{ data?: T; error?: unknown; response: Response }>;

/** The body of a success. Anything else is thrown as an ApiError. CSV is only ever asked for as a blob. */
export async function answer<T>(asked: Asked<T>, { ownBearer = false } = {}): Promise<Exclude<T, string>> {
  const sentWith = token.value;
  const { data, error, response } = await asked.catch(() => {
    throw new ApiError("the API does not answer. Check that `nodemend api` runs, and your connection", "unreachable");
  });
  if (response.ok) {
    return data as Exclude<T, string>;
  }
  const problem = error as { error?: string; code?: string } | undefined;
  const text = problem?.error ?? `the API, or a proxy in front of it, answers with the status ${response.status}`;
  const failure = new ApiError(text, response.status === 401 ? "unauthenticated" : (problem?.code ?? "unavailable"));
  if (response.status === 401 && sentWith === token.value && !ownBearer) {
    rejection.value = failure;
  }
  throw failure;
}

type Paging = { limit: number; cursor?: string };
type Page<T> = { items: T[]; next?: string | null };

export async function allPages<T>(ask: (paging: Paging) => Promise<Page<T>>): Promise<T[]> {
  const items: T[] = [];
  let cursor: string | undefined;
  do {
    const page = await ask({ limit: PAGE, cursor });
    items.push(...page.items);
    cursor = page.next ?? undefined;
  } while (cursor);
  return items;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
