import { useState } from "preact/hooks";
import { allPages, answer, api } from "../api/client";
import { inventory } from "../api/live";
import { useQuery } from "../api/query";
import { lacks } from "../api/session";
import type { Action, BatchBody, Node, Preview } from "../api/types";
import { capital, count, number, some } from "../format";
import { lossesOf, machineSteps, Warnings } from "../node/Consequences";
import { hrefWith, nodeHref, parameter, replace, rollHref, route } from "../router";
import { ActionButton } from "../ui/ActionButton";
import { Badge } from "../ui/Badge";
import { Confirm, type Send } from "../ui/Confirm";
import { Card, Tile } from "../ui/layout";
import { Empty, Loaded } from "../ui/Notice";
import { Sentence } from "../ui/Sentence";
import { Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { EFFECTS } from "./effects";
import { Gangs } from "./Gangs";

const AT_REST = ["held", "failed"];

type Planned = { body: BatchBody; previews: Preview[]; leftOut: string[]; restarted: Node[] };

const FIELDS = {
  max_concurrent: "At a time",
  canary: "Canaries",
  when_idle: "Wait for idle nodes",
  "verify.kernel": "Kernel afterwards",
};

function inTheFormsWords(error: Error): never {
  for (const [key, label] of Object.entries(FIELDS)) {
    error.message = error.message.replace(new RegExp(`^(policy\\W+)?${key}:`), `${label}:`);
  }
  throw error;
}

/** As with `-l` on the command line, parked nodes are left out. */
async function plan(signal: AbortSignal): Promise<Planned> {
  const given = (name: string) => parameter(name).trim() || undefined;
  const [pool, kernel] = [given("pool"), given("kernel")];
  const query = { pool: pool ? [pool] : [], selector: given("selector") };
  const options = {
    action: (given("action") ?? "reboot") as Action,
    max_concurrent: given("max_concurrent"),
    canary: given("canary"),
    when_idle: given("when_idle"),
    in_window: !!given("in_window"),
    policy: kernel ? { verify: { kernel } } : undefined,
  };
  const found = await allPages((page) =>
    answer(api.GET("/api/v1/nodes", { params: { query: { ...query, ...page } }, signal })),
  );
  const { taken = [], left = [] } = Object.groupBy(found, (node) =>
    node.managed && node.run?.state !== "parked" ? "taken" : "left",
  );
  const body = { ...options, nodes: taken.map((node) => node.node) };
  const previews = taken.length
    ? (await answer(api.POST("/api/v1/previews", { body, signal })).catch(inTheFormsWords)).items
    : [];
  previews.sort((one, other) => (one.turn ?? previews.length + 1) - (other.turn ?? previews.length + 1));
  const atRest = taken.filter((node) => AT_REST.includes(node.run?.state ?? ""));
  return { body, previews, leftOut: left.map((node) => node.node), restarted: atRest };
}

export function Plan() {
  const query = useQuery(route.value.query.toString(), plan);
  return (
    <Loaded query={query} what="the plan">
      {(planned) =>
        planned.previews.length ? (
          <Shown planned={planned} at={query.at as Date} />
        ) : (
          <Empty title="No node matches">
            Change the pool or the selector. Parked and unmanaged nodes are left out.
          </Empty>
        )
      }
    </Loaded>
  );
}

function endsItsRest({ node, run }: Node): string {
  const why = run?.reason ? ` (${run.reason})` : "";
  return `${node} is ${run?.state} after a ${run?.action}${why}. The roll takes it too, and may return it to service. Park it to leave it out`;
}

function blocksOf({ node, pods = [] }: Preview): string[] {
  return pods.filter((pod) => pod.fate === "block").map((pod) => `${node} would be blocked by ${pod.name}: ${pod.why}`);
}

function Shown({ planned, at }: { planned: Planned; at: Date }) {
  const { previews, leftOut, restarted } = planned;
  const gangs = previews.flatMap((one) => one.interrupts ?? []);
  const skipped = previews.filter((one) => one.verdict === "skipped").length;
  const warnings = [
    ...restarted.map(endsItsRest),
    ...new Set(previews.flatMap(blocksOf)),
    ...new Set(previews.flatMap((one) => (one.problem ? `${one.node}: ${one.problem}` : []))),
    ...new Set(previews.flatMap(lossesOf)),
  ];
  return (
    <Card title="The plan" aside={<Start planned={planned} />} kind="plan">
      <dl class="tiles">
        <Tile
          name="Nodes"
          value={number(previews.length - skipped)}
          note={`${skipped} skipped · ${leftOut.length} left out`}
        />
        <Tile
          name="Start at once"
          value={number(previews.filter((one) => one.verdict === "admitted").length)}
          note="The rest queue"
        />
        <Tile
          name="Gangs interrupted"
          value={number(gangs.length)}
          note={count(
            gangs.reduce((sum, gang) => sum + gang.gpus, 0),
            "GPU",
          )}
        />
      </dl>
      <p class="muted">
        As of <Time at={at} as="clock" />. Nothing has started.
        {leftOut.length > 0 && ` Left out, as parked or not managed: ${some(leftOut)}.`}
      </p>
      <Warnings texts={warnings} />
      {gangs.length > 0 && <Gangs name="gangs that it would interrupt" gangs={gangs} withRoom />}
      <h3>Order</h3>
      <Table
        name="the nodes in their order"
        rows={previews}
        first={25}
        keyOf={(one) => one.node}
        columns={[
          ["Turn", (one) => one.turn ?? "–", "number"],
          [
            "Node",
            (one) => (
              <>
                <a href={nodeHref(one.node)}>{one.node}</a>
                {one.canary && " (canary)"}
              </>
            ),
          ],
          ["Would be", (one) => <Badge state={one.verdict} />],
          ["Gangs", (one) => some(one.gangs ?? [], 2) || "–"],
          ["Why", (one) => <Sentence text={one.why} />, "text"],
        ]}
      />
    </Card>
  );
}

/** Whether the roll would end a hold, a failure or a parking of which its plan said nothing. */
function isRestingAnew({ node, run }: Node, known: Node[]): boolean {
  return run?.state === "parked" || (AT_REST.includes(run?.state ?? "") && !known.some((one) => one.node === node));
}

function Start({ planned: { body, previews, restarted } }: { planned: Planned }) {
  const [isAsked, setAsked] = useState(false);
  const own = new Set(body.nodes);
  const unfit = (inventory.value?.nodes ?? []).filter((node) => own.has(node.node) && isRestingAnew(node, restarted));
  const nodes = count(body.nodes.length, "node");
  const pools = [...new Set(previews.map((one) => one.pool ?? "default"))];
  const how = [...new Set(previews.map(machineSteps))].filter(Boolean);
  const send: Send = async (reason, header) => {
    const { batch } = await answer(api.POST("/api/v1/batches", { params: { header }, body: { ...body, reason } }));
    replace(hrefWith({ plan: null })); // or Back would offer the same roll again
    location.hash = rollHref(batch);
  };
  return (
    <>
      <ActionButton forbidden={lacks(body.action, pools)} kind="primary" onClick={() => setAsked(true)}>
        Start the roll
      </ActionButton>
      {isAsked && (
        <Confirm
          title={`${capital(body.action)} ${nodes}`}
          button="Start the roll"
          toType={body.nodes.length === 1 ? body.nodes[0] : `${body.action} ${body.nodes.length} nodes`}
          obstacle={
            unfit.length
              ? `Since the plan was made, ${some(unfit.map((node) => node.node))} came to wait for a person. Show the plan again`
              : undefined
          }
          send={send}
          onClose={() => setAsked(false)}
        >
          <p>
            It takes the {nodes} of the plan, in {some(pools)}, and none that match later. {EFFECTS[body.action]}
          </p>
          <Warnings texts={restarted.map(endsItsRest)} />
          {how.length > 0 && <p>Their machines: {how.join("; or ")}.</p>}
          <p>
            The budget and a pause hold it back. An open breaker does not
            {body.in_window ? "" : ", nor does a closed window"}.
          </p>
        </Confirm>
      )}
    </>
  );
}
