import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { ApiError, messageOf } from "../api/client";
import { isStale } from "../api/live";
import { caller } from "../api/session";
import { NOT_LIVE } from "./ActionButton";
import { Input } from "./fields";
import { reportLate } from "./LateFailures";
import { Notice } from "./Notice";
import { Sentence } from "./Sentence";

export type Send = (reason: string, header: { "Idempotency-Key": string }) => Promise<unknown>;
type Props = {
  title: string;
  button: string;
  /** What has to be typed, for an action that destroys something or passes a safeguard. */
  toType?: string;
  /** Why it cannot be sent now. Empty while that is being found out. */
  obstacle?: string;
  /** The values of the fields among the children. */
  content?: string;
  send: Send;
  onClose: () => void;
  children: ComponentChildren;
};

const IN_DOUBT = "It may have reached the engine all the same.";
const SAFE_AGAIN = "Sending it again unchanged does nothing twice."; // only from this dialog, which has its key

/** Says what an action will do, takes its reason, and sends it. */
export function Confirm({ title, button, toType, obstacle, content, send, onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const attempt = useRef({ of: "", key: "" });
  const id = useId();
  const [reason, setReason] = useState("");
  const [typed, setTyped] = useState("");
  const [sending, setSending] = useState(false);
  const [failure, setFailure] = useState("");
  useLayoutEffect(() => dialog.current?.showModal(), []);

  const stopped = isStale() ? NOT_LIVE : obstacle;
  const isReady = stopped === undefined && !sending && reason.trim() && (!toType || typed.trim() === toType);

  /** The `close` event is only queued, so the owner is told at once. By the time it comes, another dialog may be open. */
  function close() {
    if (dialog.current) {
      dialog.current.close();
      onClose();
    }
  }

  function cancel(event: Event) {
    event.preventDefault();
    if (!sending) {
      close();
    }
  }

  async function submit(event: Event) {
    event.preventDefault();
    if (!isReady) {
      return;
    }
    const of = JSON.stringify([reason.trim(), content]);
    if (attempt.current.of !== of) {
      attempt.current = { of, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    }
    const user = caller.value?.user;
    setSending(true);
    try {
      await send(reason.trim(), { "Idempotency-Key": attempt.current.key });
      close();
    } catch (error) {
      const inDoubt = error instanceof ApiError && error.code === "unreachable";
      const text = `${messageOf(error)}. ${inDoubt ? IN_DOUBT : ""}`;
      if (dialog.current) {
        setFailure(inDoubt ? `${text} ${SAFE_AGAIN}` : text);
        setSending(false);
      } else {
        reportLate({ user, title, text });
      }
    }
  }

  return (
    <dialog
      ref={dialog}
      aria-labelledby={id}
      closedby={sending ? "none" : "closerequest"}
      onClose={close}
      onCancel={cancel}
    >
      <form onSubmit={submit}>
        <h2 id={id}>{title}</h2>
        {children}
        <Input
          label="Reason"
          hint="It goes into the audit, with your name."
          value={reason}
          onValue={setReason}
          required
          autoFocus
        />
        {toType && (
          <Input
            label={
              <>
                Type <code>{toType}</code> to confirm
              </>
            }
            value={typed}
            onValue={setTyped}
            required
          />
        )}
        {[failure, stopped && `${stopped}.`].map(
          (text) =>
            text && (
              <Notice key={text} tone="error">
                <Sentence text={text} />
              </Notice>
            ),
        )}
        <footer>
          <button type="button" disabled={sending} onClick={close}>
            Back
          </button>
          <button type="submit" class={toType ? "danger" : "primary"} disabled={!isReady}>
            {sending ? "Sending…" : button}
          </button>
        </footer>
      </form>
    </dialog>
  );
}
