import { useState } from "preact/hooks";
import { answer, api } from "../api/client";
import { fleet } from "../api/live";
import { useQuery } from "../api/query";
import { type Action, isAction, type NodeAction, type Run } from "../api/types";
import { capital } from "../format";
import { ActionButton } from "../ui/ActionButton";
import { Confirm, type Send } from "../ui/Confirm";
import { Input } from "../ui/fields";
import { Card } from "../ui/layout";
import { Loaded, Notice } from "../ui/Notice";
import { Consequences } from "./Consequences";

type Props = { name: string; actions: NodeAction[]; run: Run | null; onSent: () => void };
type Command = "cancel" | "retry" | "park" | "release" | "verify" | "extend" | "fence";

const CHANGED = "The node has changed since you chose this. Go back, and look again";

function titleOf({ action, force, confirm_off }: NodeAction): string {
  if (confirm_off) {
    return "Confirm off";
  }
  return force ? `Force ${action}` : capital(action);
}

export function Actions({ name, actions, run, onSent }: Props) {
  const [chosen, setChosen] = useState<{ action: NodeAction; runId?: string } | null>(null);
  const runId = run && !run.ended ? run.id : undefined;
  const current =
    chosen &&
    chosen.runId === runId &&
    actions.find((one) => titleOf(one) === titleOf(chosen.action) && one.effect === chosen.action.effect);
  return (
    <Card title="Actions" kind="actions">
      {actions.length === 0 && <p class="muted">None applies to this node.</p>}
      {actions.map((action) => (
        <ActionButton
          key={titleOf(action)}
          forbidden={action.forbidden}
          hint={action.effect}
          kind={["terminate", "fence"].includes(action.action) ? "warns" : undefined}
          onClick={() => setChosen({ action, runId })}
        >
          {titleOf(action)}
        </ActionButton>
      ))}
      {chosen && (
        <ActionDialog
          name={name}
          action={current || chosen.action}
          obstacle={current ? (current.forbidden ?? undefined) : CHANGED}
          onClose={() => {
            setChosen(null);
            onSent();
          }}
        />
      )}
    </Card>
  );
}

type DialogProps = { name: string; action: NodeAction; obstacle?: string; onClose: () => void };

function ActionDialog({ name, action, obstacle, onClose }: DialogProps) {
  const [time, setTime] = useState("30m");
  const { action: verb, force, confirm_off } = action;
  const preview = useQuery(
    verb,
    (signal) => (isAction(verb) ? previewOf(name, verb, force, signal) : Promise.resolve(null)),
    {
      everySeconds: 5,
    },
  );
  const pool = fleet.value?.pools?.find((one) => one.name === preview.data?.pool);
  const passesBreaker = isAction(verb) && (fleet.value?.breaker_open || pool?.breaker_open);
  const passesWindow = isAction(verb) && verb !== "cordon" && (pool ?? fleet.value)?.window_opens;

  const send: Send = (reason, header) => {
    if (isAction(verb)) {
      return answer(
        api.POST("/api/v1/runs", { params: { header }, body: { node: name, action: verb, reason, force } }),
      );
    }
    const path = { node: name, command: verb as Command };
    const body = { reason, force, confirm_off, duration: verb === "extend" ? time : undefined };
    return answer(api.POST("/api/v1/nodes/{node}/commands/{command}", { params: { path, header }, body }));
  };

  return (
    <Confirm
      title={`${titleOf(action)} ${name}`}
      button={titleOf(action)}
      toType={action.dangerous || passesBreaker ? name : undefined}
      obstacle={obstacle ?? (preview.data === undefined && !preview.error ? "" : undefined)}
      content={time}
      send={send}
      onClose={onClose}
    >
      <p>{action.effect}</p>
      {passesBreaker && <Notice tone="warning">The breaker is open, but it does not stop a person's request.</Notice>}
      {passesWindow && (
        <Notice tone="warning">The window is closed, and a person's request does not wait for it.</Notice>
      )}
      {isAction(verb) && (
        <Loaded query={preview} what="what it would do">
          {(found) => found && <Consequences preview={found} />}
        </Loaded>
      )}
      {verb === "extend" && (
        <Input label="By how long" hint="Such as 30m or 6h." value={time} onValue={setTime} required />
      )}
    </Confirm>
  );
}

async function previewOf(node: string, action: Action, force: boolean, signal: AbortSignal) {
  const { items } = await answer(api.POST("/api/v1/previews", { body: { nodes: [node], action, force }, signal }));
  return items[0] ?? null;
}
