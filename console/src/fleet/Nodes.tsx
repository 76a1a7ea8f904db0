// The nodes as a map or a list, with their search and filters.
import { fleet } from "../api/live";
import type { Node } from "../api/types";
import { count, number } from "../format";
import { href, hrefWith, nodeHref, parameter, replace } from "../router";
import { Badge } from "../ui/Badge";
import { Input, inUrl, PoolSelect, Select } from "../ui/fields";
import { Card } from "../ui/layout";
import { Empty } from "../ui/Notice";
import { Sentence } from "../ui/Sentence";
import { type Column, Table } from "../ui/Table";
import { labels, NO_LABEL } from "./grouping";
import { NodeMap } from "./NodeMap";
import { STATES, type State, stateOf, whyOf } from "./states";

const LEMON = "lemon";
const searchable = new WeakMap<Node, string>();

function textOf(node: Node): string {
  let text = searchable.get(node);
  if (text === undefined) {
    const faults = node.faults.map((fault) => fault.what);
    const parts = [
      node.node,
      node.pool,
      STATES[stateOf(node)],
      ...Object.values(node.labels),
      ...faults,
      node.run?.code,
    ];
    text = [...parts, whyOf(node)].join("\n").toLowerCase();
    searchable.set(node, text);
  }
  return text;
}

/** Each word must occur. */
function matching(nodes: readonly Node[], search: string): readonly Node[] {
  let found = nodes;
  for (const word of search.toLowerCase().split(/\s+/).filter(Boolean)) {
    found = found.filter((node) => textOf(node).includes(word));
  }
  return found;
}

/** A narrow menu would show only `topology.kubernetes.io/`. */
function nameFirst(key: string): string {
  return key.split("/").reverse().join(" · ");
}

export function Nodes({ nodes, label }: { nodes: readonly Node[]; label: string }) {
  const [pool, search, isList] = [parameter("pool"), parameter("q"), parameter("view") === "list"];
  const chosen = parameter("state").split(",").filter(Boolean);
  const lemons = new Set(fleet.value?.lemons?.map((lemon) => lemon.node));
  const found = matching(pool ? nodes.filter((node) => node.pool === pool) : nodes, search);
  const isChosen = (node: Node) => chosen.includes(stateOf(node)) || (chosen.includes(LEMON) && lemons.has(node.node));
  const shown = chosen.length ? found.filter(isChosen) : found;
  const by = labels.value.map(({ key, values }): [string, string] => [key, `${nameFirst(key)} (${number(values)})`]);

  function openTheOne(event: Event) {
    event.preventDefault();
    const one = shown.length === 1 ? shown[0] : shown.find((node) => node.node === search.trim().toLowerCase());
    if (one) {
      location.hash = nodeHref(one.node);
    }
  }

  const filters = (
    <div class="filters">
      <form onSubmit={openTheOne}>
        <Input label="Search" placeholder="Name, fault, rack…" {...inUrl("q")} />
      </form>
      <PoolSelect {...inUrl("pool")} />
      <Select
        label="Group by"
        options={[[NO_LABEL, "Pool alone"], ...by]}
        {...inUrl("by")}
        value={parameter("by") || label || NO_LABEL}
      />
      <Select
        label="View"
        options={[
          ["", "Map"],
          ["list", "List"],
        ]}
        {...inUrl("view")}
      />
    </div>
  );
  return (
    <Card title="Nodes" aside={filters} kind="nodes">
      <div class="legend-row">
        <Legend nodes={found} chosen={chosen} lemons={lemons} />
        <span class="muted" role="status">
          {shown.length < nodes.length && `${number(shown.length)} of ${count(nodes.length, "node")}`}
        </span>
      </div>
      {nodes.length === 0 && (
        <Empty title="No nodes">The cluster has none in the pools that you may see. They show here as they join.</Empty>
      )}
      {nodes.length > 0 && shown.length === 0 && (
        <Empty title="No node matches">
          <a href={href("/", { by: parameter("by"), view: parameter("view") })}>Clear the search and the filters</a>
        </Empty>
      )}
      {isList ? (
        shown.length > 0 && <Table name="nodes" columns={columnsWith(label)} rows={shown} keyOf={(node) => node.node} />
      ) : (
        <NodeMap nodes={nodes} shown={shown} label={label} lemons={lemons} />
      )}
    </Card>
  );
}

function Legend({ nodes, chosen, lemons }: { nodes: readonly Node[]; chosen: string[]; lemons: Set<string> }) {
  const counts = new Map<string, number>([[LEMON, nodes.filter((node) => lemons.has(node.node)).length]]);
  for (const node of nodes) {
    counts.set(stateOf(node), (counts.get(stateOf(node)) ?? 0) + 1);
  }
  const toggle = (state: string) => {
    const next = chosen.includes(state) ? chosen.filter((other) => other !== state) : [...chosen, state];
    replace(hrefWith({ state: next.join(",") }));
  };
  const entries = [...Object.entries(STATES), [LEMON, "Lemon"] as const];
  return (
    <fieldset class="legend" aria-label="Filter by state">
      {entries
        .filter(([state]) => counts.get(state) || chosen.includes(state))
        .map(([state, name]) => (
          <button key={state} type="button" aria-pressed={chosen.includes(state)} onClick={() => toggle(state)}>
            {state === LEMON ? <span class="cell look-ok lemon" /> : <span class={`cell look-${state}`} />}
            {name} <b>{number(counts.get(state) ?? 0)}</b>
          </button>
        ))}
    </fieldset>
  );
}

export function StateBadge({ state }: { state: State }) {
  return <Badge state={STATES[state]} look={state} />;
}

function columnsWith(label: string): Column<Node>[] {
  const byLabel: Column<Node>[] = label && label !== "pool" ? [[label, (node) => node.labels[label]]] : [];
  return [
    ["Node", (node) => <a href={nodeHref(node.node)}>{node.node}</a>],
    ["State", (node) => <StateBadge state={stateOf(node)} />],
    ["Pool", (node) => node.pool],
    ...byLabel,
    ["GPUs", (node) => node.gpus, "number"],
    ["Why", (node) => <Sentence text={whyOf(node)} />, "text"],
  ];
}
