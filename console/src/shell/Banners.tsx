import { engine } from "../api/installation";
import { connection, fleet, isStale } from "../api/live";
import { capital } from "../format";
import { LateFailures } from "../ui/LateFailures";
import { Notice } from "../ui/Notice";
import { Sentence } from "../ui/Sentence";
import { Time } from "../ui/Time";

/** What makes every screen mean something else than it seems to. */
export function Banners() {
  const { wholeAt, error } = connection.value;
  return (
    <div class="banners">
      {isStale() && wholeAt && (
        <Notice tone={error ? "error" : "warning"}>
          <strong>
            Not live. What you see is from <Time at={wholeAt} as="exact" />.
          </strong>{" "}
          {error && <Sentence text={`${capital(error.message)}. `} />}
          The console is reconnecting; behind a sign-in proxy, reload the page.
        </Notice>
      )}
      {engine.value?.controller === null && (
        <Notice tone="error">
          <strong>No controller leads.</strong> No run starts, and runs, faults and budgets are as the last one left
          them. Start a controller; <code>nodemend doctor</code> says what is wrong.
        </Notice>
      )}
      {fleet.value?.dry_run && (
        <Notice tone="info">
          <strong>This is a dry run.</strong> The engine says what it would do, and changes no node.
        </Notice>
      )}
      <LateFailures />
    </div>
  );
}
