// Every node is a link. A filter hides groups and fades cells, and a change draws only its own group again.
import { memo } from "preact/compat";
import { useState } from "preact/hooks";
import { fleet } from "../api/live";
import type { Node } from "../api/types";
import { byName, count, number } from "../format";
import { nodeHref } from "../router";
import { Sentence } from "../ui/Sentence";
import { Time } from "../ui/Time";
import { moveFocus } from "./arrows";
import { STATES, stateOf, whyOf } from "./states";

const RACK_AT_MOST = 72; // a larger group takes the whole width

type Props = { nodes: readonly Node[]; shown: readonly Node[]; label: string; lemons: Set<string> };

function grouped(nodes: readonly Node[], keyOf: (node: Node) => string): [string, Node[]][] {
  return [...Map.groupBy(nodes, keyOf)].sort(([one], [other]) => byName(one, other));
}

function sizeFor(nodes: number): string {
  if (nodes <= 24) {
    return "named";
  }
  return nodes <= 200 ? "roomy" : nodes <= 1200 ? "compact" : "dense";
}

export function NodeMap({ nodes, shown, label, lemons }: Props) {
  const matches = shown.length < nodes.length ? new Set(shown) : null;
  const order = fleet.value?.pools?.map((pool) => pool.name) ?? [];
  const pools = grouped(nodes, (node) => node.pool).sort(([one], [other]) => order.indexOf(one) - order.indexOf(other));
  return (
    <Pointing nodes={nodes} size={sizeFor(nodes.length)}>
      {pools.map(([pool, members]) => (
        <Pool key={pool} name={pool} nodes={members} matches={matches} label={label} lemons={lemons} />
      ))}
    </Pointing>
  );
}

type PoolProps = Pick<Props, "label" | "lemons"> & { name: string; nodes: Node[]; matches: Set<Node> | null };

function Pool({ name, nodes, matches, label, lemons }: PoolProps) {
  const limits = fleet.value?.pools?.find((pool) => pool.name === name);
  const groups = grouped(nodes, (node) => node.labels[label] ?? "");
  return (
    <div class="pool" style={{ flexGrow: nodes.length }} hidden={!!matches && !nodes.some((node) => matches.has(node))}>
      <h3>
        {name} <span class="muted">{count(nodes.length, "node")}</span>
      </h3>
      {limits && (
        <p class="muted">
          {limits.max_concurrent === null
            ? `${count(limits.places, "place")} in use`
            : `${number(limits.places)} of ${count(limits.max_concurrent, "place")} in use`}
          {limits.unhealthy > 0 && ` · ${number(limits.unhealthy)} unhealthy`}
          {limits.breaker_open && <b> · breaker open</b>}
          {limits.window_opens && (
            <>
              {" "}
              · window opens <Time at={limits.window_opens} />
            </>
          )}
        </p>
      )}
      <fieldset
        class="groups"
        // biome-ignore lint/a11y/noNoninteractiveTabindex: one stop for thousands of links, which the arrow keys reach
        tabIndex={0}
        aria-label={`Map of ${name}. The arrow keys move between nodes`}
        onKeyDown={moveFocus}
      >
        {groups.map(([value, members]) => (
          <Group
            key={value}
            name={label ? value || "(none)" : ""}
            nodes={members}
            lemons={members
              .filter((node) => lemons.has(node.node))
              .map((node) => node.node)
              .join(" ")}
            mask={matches ? members.map((node) => Number(matches.has(node))).join("") : ""}
          />
        ))}
      </fieldset>
    </div>
  );
}

/** `mask` has a 0 for each node that the filter leaves out. */
const Group = memo(
  ({ name, nodes, mask, lemons }: { name: string; nodes: Node[]; mask: string; lemons: string }) => {
    const isHidden = mask !== "" && !mask.includes("1");
    const isLemon = new Set(lemons.split(" "));
    const kind = nodes.length > RACK_AT_MOST || !name ? "wide" : nodes.length > 16 ? "tall" : "short";
    return (
      <div class={`group ${kind}`} hidden={isHidden}>
        {name && <span title={name}>{name}</span>}
        <div class="cells">
          {nodes.map((node, index) => (
            <Cell
              key={node.node}
              node={node}
              isFaded={!isHidden && mask[index] === "0"}
              isLemon={isLemon.has(node.node)}
            />
          ))}
        </div>
      </div>
    );
  },
  (old, now) =>
    old.name === now.name &&
    old.lemons === now.lemons &&
    old.mask === now.mask &&
    old.nodes.length === now.nodes.length &&
    old.nodes.every((node, index) => node === now.nodes[index]),
);

const Cell = memo(({ node, isFaded, isLemon }: { node: Node; isFaded: boolean; isLemon: boolean }) => {
  const state = stateOf(node);
  return (
    // biome-ignore lint/a11y/useAnchorContent: it has a label, and the style sheet draws its icon
    <a
      class={`cell look-${state}${isFaded ? " faded" : ""}${isLemon ? " lemon" : ""}`}
      href={nodeHref(node.node)}
      tabIndex={-1}
      data-node={node.node}
      data-number={node.node.match(/\b\d{1,4}$/)?.[0]}
      aria-label={`${node.node}: ${STATES[state]}`}
      aria-description={isLemon ? "A lemon" : undefined}
    />
  );
});

/** Says more of the node under the pointer or the focus, without drawing the map again. */
function Pointing({
  nodes,
  size,
  children,
}: {
  nodes: readonly Node[];
  size: string;
  children: preact.ComponentChildren;
}) {
  const [cell, setCell] = useState<HTMLElement | null>(null);
  const point = ({ target }: Event) => setCell((target as HTMLElement).closest<HTMLElement>("[data-node]"));
  const leave = () => setCell(null);
  const node = cell?.isConnected && nodes.find((one) => one.node === cell.dataset.node);
  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: it only listens to its links
    <div
      class={`map ${size}`}
      onPointerOver={point}
      onPointerLeave={leave}
      onFocusIn={point}
      onFocusOut={leave}
      onKeyDown={({ key }) => key === "Escape" && leave()}
    >
      {children}
      {node && <Tip node={node} cell={cell} />}
    </div>
  );
}

function Tip({ node, cell }: { node: Node; cell: HTMLElement }) {
  const map = (cell.closest(".map") as HTMLElement).getBoundingClientRect();
  const box = cell.getBoundingClientRect();
  const side =
    box.left - map.left < map.width / 2
      ? { left: `${box.left - map.left}px` }
      : { right: `${map.right - box.right}px` };
  return (
    <div class="tip" aria-hidden="true" style={{ bottom: `${map.bottom - box.top + 6}px`, ...side }}>
      <strong>{node.node}</strong> · {STATES[stateOf(node)]}
      <div>
        <Sentence text={whyOf(node)} />
      </div>
    </div>
  );
}
