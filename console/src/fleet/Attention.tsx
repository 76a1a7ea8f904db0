import { useState } from "preact/hooks";
import { about, engine } from "../api/installation";
import { fleet } from "../api/live";
import type { Node } from "../api/types";
import { count, number } from "../format";
import { Badge } from "../ui/Badge";
import { Icon } from "../ui/Icon";
import { Card } from "../ui/layout";
import { Sentence } from "../ui/Sentence";
import { ShowMore } from "../ui/ShowMore";
import { Elapsed } from "../ui/Time";
import { needsOfNodes, needsOfTheEngine } from "./needs";

/** A tall screen has room for more, unless the map needs it. */
function firstShown(nodes: number): number {
  return innerHeight >= 1000 && nodes <= 200 ? 9 : 5;
}

export function Attention({ nodes }: { nodes: readonly Node[] }) {
  const [shown, setShown] = useState(firstShown(nodes.length));
  const needs = [...needsOfTheEngine(fleet.value, engine.value, about.value), ...needsOfNodes(nodes)];
  const lemons = fleet.value?.lemons?.length ?? 0;
  const rolls = fleet.value?.rolls?.length ?? 0;
  const aside = (
    <>
      {rolls > 0 && <a href="#/rolls">{count(rolls, "roll")} under way</a>}
      {lemons > 0 && <a href="#/reports">{count(lemons, "lemon")}</a>}
    </>
  );
  return (
    <Card
      title={needs.length ? `Needs a person (${number(needs.length)})` : "Needs a person"}
      aside={aside}
      kind="attention"
    >
      {needs.length === 0 && (
        <p class="all-clear look-ok">
          <Icon name="look" /> Nothing does. Failed, held and parked nodes will show here.
        </p>
      )}
      <ul>
        {needs.slice(0, shown).map((need) => (
          <li key={need.subject + need.state}>
            <Badge state={need.state} look={need.look} />
            <strong>{need.href ? <a href={need.href}>{need.subject}</a> : need.subject}</strong>
            <span class={need.since ? "why clipped" : "why"} title={need.why}>
              <Sentence text={need.why} />
            </span>
            <span class="muted">{need.since && <Elapsed at={need.since} />}</span>
          </li>
        ))}
      </ul>
      <ShowMore left={needs.length - shown} onClick={() => setShown(shown + 50)} />
    </Card>
  );
}
