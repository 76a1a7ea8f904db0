import type { ComponentChildren } from "preact";
import type { Query } from "../api/query";
import { capital } from "../format";
import { Icon } from "./Icon";
import { Sentence } from "./Sentence";
import { Time } from "./Time";

const WHAT_TO_DO: Record<string, string> = {
  forbidden: "Ask your cluster's administrator for a nodemend role, or sign in as someone else.",
  invalid: "Correct what you typed, or the address.",
};

type Tone = "error" | "warning" | "info";

export function Notice({ tone, children }: { tone: Tone; children: ComponentChildren }) {
  return (
    <div class={`notice ${tone}`} role={tone === "error" ? "alert" : undefined}>
      <Icon name={tone === "info" ? "info" : "warning"} />
      <div>{children}</div>
    </div>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      <p>{children}</p>
    </div>
  );
}

export function Loading({ what }: { what: string }) {
  return (
    <p class="loading" role="status">
      <Icon name="spinner" /> Reading {what}…
    </p>
  );
}

export function Failure({ what, error, at }: { what: string; error: Error & { code: string }; at?: Date }) {
  return (
    <Notice tone="error">
      <strong>
        {at ? (
          <>
            Not updated since <Time at={at} as="clock" />.
          </>
        ) : (
          `Cannot read ${what}.`
        )}
      </strong>{" "}
      <Sentence text={error.code === "unreachable" ? capital(error.message) : error.message} />.{" "}
      {WHAT_TO_DO[error.code] ?? "The console keeps trying."}
    </Notice>
  );
}

/** A query's data, or what stands in its way. Data that could not be read again says how old it is. */
export function Loaded<T>(props: { query: Query<T>; what: string; children: (data: T) => ComponentChildren }) {
  const { data, error, at } = props.query;
  return (
    <>
      {error && <Failure what={props.what} error={error} at={at} />}
      {data === undefined ? !error && <Loading what={props.what} /> : props.children(data)}
    </>
  );
}
