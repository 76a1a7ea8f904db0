import { useState } from "preact/hooks";
import { answer, api } from "../api/client";
import { fleet } from "../api/live";
import { lacks } from "../api/session";
import { ActionButton } from "../ui/ActionButton";
import { Confirm } from "../ui/Confirm";

const ORDERS = {
  pause: [
    "Pause",
    "No run starts in any pool, and no node is quarantined, until someone resumes. Runs that have started go on.",
  ],
  resume: ["Resume", "Queued runs start again, as far as the budget and the other limits allow."],
} as const;

export function Pause() {
  const [asked, setAsked] = useState<keyof typeof ORDERS | null>(null);
  const next = fleet.value?.paused ? "resume" : "pause";
  return (
    <>
      <ActionButton forbidden={lacks("pause")} onClick={() => setAsked(next)}>
        {ORDERS[next][0]}
      </ActionButton>
      {asked && (
        <Confirm
          title={`${ORDERS[asked][0]} the fleet`}
          button={ORDERS[asked][0]}
          send={(reason, header) => answer(api.POST(`/api/v1/${asked}`, { params: { header }, body: { reason } }))}
          onClose={() => setAsked(null)}
        >
          <p>{ORDERS[asked][1]}</p>
        </Confirm>
      )}
    </>
  );
}
