import type { Roll } from "../api/types";
import { count, number } from "../format";
import { Bar, Facts } from "../ui/layout";
import { Notice } from "../ui/Notice";
import { Sentence } from "../ui/Sentence";
import { Time } from "../ui/Time";

export function Progress({ roll }: { roll: Roll }) {
  const parts: [look: string, amount: number, text: string][] = [
    ["ok", roll.done ?? 0, "done"],
    ["running", roll.running ?? 0, "running"],
    ["failed", roll.failed ?? 0, "waiting for a person"],
    ["queued", roll.queued ?? 0, "queued"],
    ["cordoned", roll.left_out ?? 0, "left out"],
  ];
  const total = parts.reduce((sum, [, amount]) => sum + amount, 0);
  const canaries = Object.entries(roll.canaries ?? {}).map(
    ([node, result]) => `${node} (${result === "open" ? "under way" : result})`,
  );
  const interrupted = `${count(roll.gangs_interrupted ?? 0, "gang")}, ${count(roll.gpus_interrupted ?? 0, "GPU")}`;
  return (
    <div class="progress">
      <p class="headline">
        {number(roll.done ?? 0)} of {count(total, "node")} done
      </p>
      <Bar parts={parts.map(([look, amount]) => [look, amount])} of={total} />
      <ul class="legend">
        {parts
          .filter(([, amount]) => amount)
          .map(([look, amount, text]) => (
            <li key={look}>
              <span class={`cell look-${look}`} /> <b>{number(amount)}</b> {text}
            </li>
          ))}
      </ul>
      {roll.stopped && (
        <Notice tone="warning">
          <strong>It has stopped:</strong> <Sentence text={roll.stopped} />
        </Notice>
      )}
      <Facts
        rows={[
          ["At a time", roll.max_concurrent ? count(roll.max_concurrent, "node") : "as the budget allows"],
          ["Canaries", canaries.join(", ")],
          ["Interrupted", interrupted],
          ["Busy nodes wait until", roll.idle_until && <Time at={roll.idle_until} />],
          ["Ends at about", roll.ends && <Time at={roll.ends} />],
        ]}
      />
    </div>
  );
}
