// An action can fail after its dialog has gone, as when the user leaves the page while it is being sent.
import { signal } from "@preact/signals";
import { caller } from "../api/session";
import { Notice } from "./Notice";
import { Sentence } from "./Sentence";

type Failure = { user?: string; title: string; text: string };

const failures = signal<Failure[]>([]);

export function reportLate(failure: Failure): void {
  failures.value = [...failures.value, failure];
}

/** Each stays until it is dismissed, and shows only to the user who sent the action. */
export function LateFailures() {
  const dismiss = (failure: Failure) => {
    failures.value = failures.value.filter((other) => other !== failure);
  };
  const own = failures.value.filter(({ user }) => user === caller.value?.user);
  return own.map((failure) => (
    <Notice key={failure} tone="error">
      <strong>{failure.title}:</strong> <Sentence text={failure.text} />{" "}
      <button type="button" onClick={() => dismiss(failure)}>
        Dismiss
      </button>
    </Notice>
  ));
}
