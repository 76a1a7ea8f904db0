import type { Gap } from "../api/types";
import { count } from "../format";
import { Notice } from "./Notice";
import { Time } from "./Time";

const SHOWN = 3;

export function Gaps({ gaps }: { gaps: readonly Gap[] }) {
  if (!gaps.length) {
    return null;
  }
  return (
    <Notice tone="warning">
      <strong>The history has {count(gaps.length, "gap")} in this period, so something may be missing.</strong>
      <ul>
        {gaps.slice(0, SHOWN).map((gap) => (
          <li key={gap.since + gap.why}>
            From <Time at={gap.since} /> until {gap.until ? <Time at={gap.until} /> : "now"}: {gap.why}
          </li>
        ))}
      </ul>
    </Notice>
  );
}
