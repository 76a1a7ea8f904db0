import { capital, words } from "../format";
import { Icon } from "./Icon";

// The look of each state, result and answer. One that a later release adds looks neutral.
const LOOKS: Record<string, string[]> = {
  ok: ["succeeded", "passed", "done", "accepted", "admitted"],
  running: ["running", "starting", "rebooted", "open"],
  queued: ["queued", "pending", "joined"],
  held: ["held"],
  parked: ["parked"],
  failed: ["failed", "timed_out", "failed_verify", "not_started", "refused", "forbidden", "unauthenticated", "invalid"],
};

export function lookOf(state: string): string {
  return Object.keys(LOOKS).find((look) => LOOKS[look]?.includes(state)) ?? "neutral";
}

export function Badge({ state, look = lookOf(state) }: { state: string; look?: string }) {
  return (
    <span class={`badge look-${look}`}>
      <Icon name="look" />
      {capital(words(state))}
    </span>
  );
}
