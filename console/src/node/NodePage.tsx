import { answer, api } from "../api/client";
import { fleet } from "../api/live";
import { useQuery } from "../api/query";
import type { Node, Run } from "../api/types";
import { StateBadge } from "../fleet/Nodes";
import { type State, stateOf, whyOf } from "../fleet/states";
import { capital, count } from "../format";
import { href } from "../router";
import { Badge } from "../ui/Badge";
import { Card, Facts, PageHead } from "../ui/layout";
import { Empty, Loaded } from "../ui/Notice";
import { Sentence } from "../ui/Sentence";
import { Elapsed, Time } from "../ui/Time";
import { Actions } from "./Actions";
import { Faults } from "./Faults";
import { Past } from "./Past";
import { RunCard } from "./RunCard";

const WITHOUT_A_RUN: Partial<Record<State, string>> = {
  ok: "Nothing, until a fault is reported or someone asks.",
  "not-ready": "Nothing, unless a rule matches this condition for long enough. Reboot it; if it is dead, fence it.",
  faulty: "A dismissed fault starts nothing until it clears and returns.",
  cordoned: "nodemend lifts only its own cordons. `kubectl uncordon` lifts this one.",
  unmanaged: "Nothing. `node_selector`, `ignore_labels` or `include_control_plane` leaves it out.",
};

async function read(name: string, signal: AbortSignal) {
  const path = { node: name };
  const [status, listed, actions] = await Promise.all([
    answer(api.GET("/api/v1/nodes/{node}", { params: { path, query: { full: true } }, signal })),
    answer(api.GET("/api/v1/nodes", { params: { query: { node: name, label: ["*"] } }, signal })),
    answer(api.GET("/api/v1/nodes/{node}/actions", { params: { path }, signal })),
  ]);
  return { status, node: listed.items[0], actions: actions.items };
}

export function NodePage({ name }: { name: string }) {
  const query = useQuery(name, (signal) => read(name, signal), {
    everySeconds: 10,
    on: (change) => change.nodes.has(name) || change.fleet,
  });
  const node = query.data?.node;
  const lemon = fleet.value?.lemons?.find((one) => one.node === name);
  return (
    <>
      <PageHead title={name}>
        {node && <StateBadge state={stateOf(node)} />}
        {lemon && <Badge state={`Lemon: ${count(lemon.episodes, "episode")}`} look="lemon" />}
      </PageHead>
      <Loaded query={query} what={name}>
        {({ status, node, actions }) => (
          <div class="columns">
            <div class="lead">
              {node || status.run ? (
                <Now node={node} run={status.run} next={status.next_step} />
              ) : (
                <Empty title="No Node has this name">
                  Check the spelling, or <a href={href("/", { q: name })}>search the fleet</a>.
                </Empty>
              )}
            </div>
            <div class="side">
              <Actions name={name} actions={actions} run={status.run} onSent={query.refresh} />
              {node && <Machine node={node} />}
            </div>
            <div class="rest">
              {status.faults.length > 0 && <Faults faults={status.faults} />}
              {status.run && <RunCard run={status.run} title={status.run.ended ? "Last run" : "Run"} />}
              <Past name={name} systemUuid={node?.system_uuid ?? null} />
            </div>
          </div>
        )}
      </Loaded>
    </>
  );
}

function Now({ node, run, next }: { node?: Node; run: Run | null; next: string | null }) {
  const live = run && !run.ended ? run : null;
  const state = node ? stateOf(node) : "neutral";
  const idle = node ? whyOf(node) || "It is Ready and schedulable, with no open fault" : "Its Node has been deleted";
  const then = next ?? WITHOUT_A_RUN[state as State];
  return (
    <Card title="Why" kind={`now look-${state}`}>
      <p class="headline">
        <Sentence text={live ? (live.summary ?? live.message) : capital(idle)} />
      </p>
      {!!live?.details?.length && (
        <ul>
          {live.details.map((detail) => (
            <li key={detail}>{detail}</li>
          ))}
        </ul>
      )}
      {live?.fence && (
        <p>
          It was proved off at <Time at={live.fence.off_since} />, and waits for {live.fence.waits_for}.
        </p>
      )}
      {(then || live?.deadline) && <h3>What happens next</h3>}
      {then && (
        <p>
          <Sentence text={then} />
        </p>
      )}
      {live?.state === "running" && live.deadline && (
        <p class="muted">
          This stage has until <Time at={live.deadline} />, which is in <Elapsed at={live.deadline} />.
        </p>
      )}
    </Card>
  );
}

function Machine({ node }: { node: Node }) {
  const labels = Object.entries(node.labels);
  return (
    <Card title="Machine">
      <Facts
        rows={[
          [
            "Pool",
            <a key="pool" href={href("/", { pool: node.pool })}>
              {node.pool}
            </a>,
          ],
          ["Ready", node.ready ?? "not reported"],
          ["Cordoned", node.cordoned ? "yes" : "no"],
          ["GPUs", String(node.gpus)],
          ["System UUID", node.system_uuid],
        ]}
      />
      <details>
        <summary>{count(labels.length, "label")}</summary>
        <ul class="labels">
          {labels.map(([key, value]) => (
            <li key={key}>
              <code>
                {key}={value}
              </code>
            </li>
          ))}
        </ul>
      </details>
    </Card>
  );
}
