import type { ComponentChildren } from "preact";
import { useId } from "preact/hooks";
import { isStale } from "../api/live";
import { caller } from "../api/session";
import { Icon } from "./Icon";
import { Sentence } from "./Sentence";

type Props = {
  forbidden: string | null;
  hint?: string;
  kind?: string;
  onClick: () => void;
  children: ComponentChildren;
};

export const NOT_LIVE = "The console is not live, so it cannot tell what this would do";

/** One that cannot be used keeps its turn for the keyboard, and says why beside it. */
export function ActionButton({ forbidden, hint, kind, onClick, children }: Props) {
  const id = useId();
  const why = forbidden?.replace(`${caller.value?.user} lacks`, "You lack") ?? (isStale() ? NOT_LIVE : null);
  return (
    <div class="action">
      <button type="button" class={kind} aria-disabled={!!why} aria-describedby={id} onClick={() => why || onClick()}>
        {why && <Icon name="lock" />}
        {children}
      </button>
      <small id={id}>
        <Sentence text={why ?? hint ?? ""} />
      </small>
    </div>
  );
}
