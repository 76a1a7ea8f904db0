import { useState } from "preact/hooks";
import { allPages, answer, api } from "../api/client";
import { useQuery } from "../api/query";
import { lacks } from "../api/session";
import type { Roll, Run } from "../api/types";
import { byName, count, number, shortName, words } from "../format";
import { nodeHref } from "../router";
import { ActionButton } from "../ui/ActionButton";
import { Badge } from "../ui/Badge";
import { Confirm, type Send } from "../ui/Confirm";
import { Card, PageHead } from "../ui/layout";
import { Empty, Loaded } from "../ui/Notice";
import { Sentence } from "../ui/Sentence";
import { Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { Gangs } from "./Gangs";
import { Progress } from "./Progress";
import { recentRolls } from "./requests";

async function read(batch: string, signal: AbortSignal) {
  const state = ["running", "failed", "held", "parked"] as const;
  const query = { batch, state: [...state], full: true };
  const [rolls, runs] = await Promise.all([
    answer(api.GET("/api/v1/rolls", { params: { query: { batch } }, signal })),
    allPages((page) => answer(api.GET("/api/v1/runs", { params: { query: { ...query, ...page } }, signal }))),
  ]);
  return { roll: rolls.items[0], runs };
}

export function RollPage({ batch }: { batch: string }) {
  const query = useQuery(batch, (signal) => read(batch, signal), { everySeconds: 2, on: () => true, gapMs: 500 });
  const roll = query.data?.roll;
  return (
    <>
      <PageHead title={`Roll ${batch}`} aside={roll && <Cancel batch={batch} roll={roll} />} />
      <Loaded query={query} what="the roll">
        {({ roll, runs }) =>
          roll ? (
            <Details roll={roll} runs={runs} />
          ) : (
            <Empty title="No such roll yet">
              A new one shows as soon as the controller has taken it up. One is kept for 7 days after its end, and shows
              only to those who may see all of its pools. <a href="#/rolls">See those under way</a>.
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}

function Details({ roll, runs }: { roll: Roll; runs: Run[] }) {
  const { next = [], interrupted = [], kept_waiting = [], queued = 0 } = roll;
  const recent = useQuery(roll.batch ?? "", recentRolls, { everySeconds: 60 });
  const asked = recent.data?.find((one) => one.batch === roll.batch);
  const what = asked ?? runs[0];
  return (
    <>
      <Card
        title={what ? `${what.action}: ${what.reason || "no reason given"}` : "Progress"}
        aside={
          asked && (
            <small>
              Asked by {shortName(asked.user)}, <Time at={asked.at} />
            </small>
          )
        }
      >
        <Progress roll={roll} />
      </Card>
      {runs.length > 0 && (
        <Card title="Out of service now">
          <Table
            name="the roll's runs"
            rows={runs}
            keyOf={(run) => run.id}
            columns={[
              ["Node", (run) => <a href={nodeHref(run.node)}>{run.node}</a>],
              ["State", (run) => <Badge state={run.state} />],
              ["Stage", (run) => words(run.stage ?? "")],
              ["Why", (run) => <Sentence text={run.summary ?? run.message} />, "text"],
            ]}
          />
        </Card>
      )}
      {next.length > 0 && (
        <Card title="Next">
          <ol class="chips">
            {next.map((node) => (
              <li key={node}>
                <a href={nodeHref(node)}>{node}</a>
              </li>
            ))}
            {queued > next.length && <li>and {number(queued - next.length)} more</li>}
          </ol>
        </Card>
      )}
      {asked && !queued && (
        <Card title="Its nodes">
          <ul class="chips">
            {asked.nodes.toSorted(byName).map((node) => (
              <li key={node}>
                <a href={nodeHref(node)}>{node}</a>
              </li>
            ))}
          </ul>
        </Card>
      )}
      {kept_waiting.length > 0 && (
        <Card title="Gangs that wait for its nodes">
          <Gangs name="waiting gangs" gangs={kept_waiting} />
        </Card>
      )}
      {interrupted.length > 0 && (
        <Card title="Gangs interrupted">
          <Gangs name="interrupted gangs" gangs={interrupted} />
        </Card>
      )}
    </>
  );
}

function Cancel({ batch, roll }: { batch: string; roll: Roll }) {
  const [isAsked, setAsked] = useState(false);
  const send: Send = async (reason) => {
    const query = { batch, state: ["queued" as const] };
    const queued = await allPages((page) =>
      answer(api.GET("/api/v1/runs", { params: { query: { ...query, ...page } } })),
    );
    const nodes = [...new Set(queued.map((run) => run.node))];
    if (nodes.length) {
      // It needs no key: a second cancel of the same batch finds nothing to take back.
      const { items } = await answer(
        api.POST("/api/v1/commands", { body: { command: "cancel", nodes, batch, reason } }),
      );
      const refusals = items.flatMap((item) => item.refusal ?? []);
      if (refusals.length) {
        throw new Error(`The rest is cancelled, but not ${count(refusals.length, "run")}: ${refusals[0]}`);
      }
    }
  };
  return (
    <>
      {!!roll.queued && (
        <ActionButton forbidden={lacks("steer", roll.pools)} onClick={() => setAsked(true)}>
          Cancel the rest
        </ActionButton>
      )}
      {isAsked && (
        <Confirm
          title={`Cancel the rest of roll ${batch}`}
          button="Cancel the rest"
          send={send}
          onClose={() => setAsked(false)}
        >
          <p>
            It takes back {count(roll.queued ?? 0, "queued run")}. Runs that have started finish, and whatever a fault
            or another request asks for stays.
          </p>
        </Confirm>
      )}
    </>
  );
}
