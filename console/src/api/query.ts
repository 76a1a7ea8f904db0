import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError, messageOf } from "./client";
import { type Change, listeners } from "./live";

const GAP_MS = 250;
const RETRY_MS = 3000;

/** After a failure, `data` is what was last read, `at` that time. */
export type Query<T> = { data?: T; at?: Date; error?: ApiError; refresh: () => void };
type Options = {
  everySeconds?: number;
  /** Which changes of the stream concern it. With this, so does each reconnection. */
  on?: (change: Change) => boolean;
  gapMs?: number;
  /** Whether the last key's data stays until the next one's has come. */
  keepsData?: boolean;
};

/** Reads something anew whenever `key` differs, a change concerns it, or its time has come. One request at a time. */
export function useQuery<T>(key: string, read: (signal: AbortSignal) => Promise<T>, options: Options = {}): Query<T> {
  const [state, setState] = useState<Omit<Query<T>, "refresh"> & { key: string }>({ key });
  const latest = useRef({ read, options, wake: () => {} });
  Object.assign(latest.current, { read, options });

  useEffect(() => {
    const stop = new AbortController();
    let due = false;
    let endWait = () => {};
    const wait = (ms: number | undefined) =>
      new Promise<void>((done) => {
        const timer = ms === undefined ? 0 : setTimeout(done, ms);
        endWait = () => {
          clearTimeout(timer);
          done();
        };
      });
    const wake = () => {
      due = true;
      endWait();
    };
    const listener = (change: Change) => {
      const { on } = latest.current.options;
      if (on && (change.everything || on(change))) {
        wake();
      }
    };

    async function once(): Promise<number | undefined> {
      const { everySeconds } = latest.current.options;
      try {
        const data = await latest.current.read(stop.signal);
        stop.signal.throwIfAborted();
        setState({ key, data, at: new Date() });
        return everySeconds && everySeconds * 1000;
      } catch (thrown) {
        const error = thrown instanceof ApiError ? thrown : new ApiError(messageOf(thrown), "unavailable");
        const isFinal = ["forbidden", "invalid"].includes(error.code);
        if (!stop.signal.aborted) {
          setState((before) => ({ ...(before.key === key && !isFinal ? before : {}), key, error }));
        }
        return isFinal ? undefined : RETRY_MS;
      }
    }

    (async () => {
      while (!stop.signal.aborted) {
        due = false;
        const pause = await once();
        await new Promise((done) => setTimeout(done, latest.current.options.gapMs ?? GAP_MS));
        if (!due && !stop.signal.aborted) {
          await wait(pause);
        }
      }
    })();
    latest.current.wake = wake;
    listeners.add(listener);
    return () => {
      stop.abort();
      endWait();
      listeners.delete(listener);
    };
  }, [key]);

  return { ...(state.key === key || options.keepsData ? state : {}), refresh: () => latest.current.wake() };
}
