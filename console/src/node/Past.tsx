import { useState } from "preact/hooks";
import { answer, api } from "../api/client";
import { useQuery } from "../api/query";
import { href, runHref } from "../router";
import { Badge } from "../ui/Badge";
import { Card } from "../ui/layout";
import { Empty, Loaded } from "../ui/Notice";
import { Table } from "../ui/Table";
import { Time } from "../ui/Time";

const FIRST = 20;
const AT_MOST = 1000;

type Props = { name: string; systemUuid: string | null };

export function Past(props: Props) {
  return (
    <>
      <Runs {...props} />
      <Events name={props.name} />
    </>
  );
}

/** By its name, which the history has even for a run that was skipped; and by its UUID, for its earlier Nodes. */
async function readRuns({ name, systemUuid }: Props, limit: number, signal: AbortSignal) {
  const filters = systemUuid ? [{ node: name }, { system_uuid: systemUuid }] : [{ node: name }];
  const pages = await Promise.all(
    filters.map((filter) =>
      answer(api.GET("/api/v1/history", { params: { query: { ...filter, limit } }, signal })).catch((error) => {
        if ("system_uuid" in filter && error.code === "invalid") {
          return { items: [], next: null }; // such as all zeros
        }
        throw error;
      }),
    ),
  );
  const runs = [...new Map(pages.flatMap((page) => page.items).map((run) => [run.id, run])).values()];
  runs.sort((one, other) => Date.parse(other.created) - Date.parse(one.created));
  return { runs: runs.slice(0, limit), hasMore: runs.length > limit || pages.some((page) => page.next) };
}

function Runs(props: Props) {
  const { name } = props;
  const [limit, setLimit] = useState(FIRST);
  const query = useQuery(`${props.systemUuid} ${limit}`, (signal) => readRuns(props, limit, signal), {
    everySeconds: 30,
    on: (change) => change.nodes.has(name),
    gapMs: 1000,
    keepsData: true,
  });
  return (
    <Card title="The machine's past" aside={<a href={href("/audit", { node: name })}>Audit</a>}>
      <Loaded query={query} what="its history">
        {({ runs, hasMore }) =>
          runs.length === 0 ? (
            <Empty title="No run yet">A run shows here once it has ended or come to rest.</Empty>
          ) : (
            <>
              <Table
                name="past runs"
                rows={runs}
                keyOf={(run) => run.id}
                columns={[
                  [
                    "Asked at",
                    (run) => (
                      <a href={runHref(run.id)}>
                        <Time at={run.created} />
                      </a>
                    ),
                  ],
                  ["Action", (run) => run.action + (run.node === name ? "" : `, as ${run.node}`)],
                  ["State", (run) => <Badge state={run.state} />],
                  ["Reason", (run) => run.reason, "text"],
                  ["Asked by", (run) => run.requested_by],
                ]}
              />
              {hasMore && limit < AT_MOST && (
                <button type="button" class="more" onClick={() => setLimit(AT_MOST)}>
                  Show older runs
                </button>
              )}
            </>
          )
        }
      </Loaded>
    </Card>
  );
}

function Events({ name }: { name: string }) {
  const params = { path: { node: name } };
  const query = useQuery(name, (signal) => answer(api.GET("/api/v1/nodes/{node}/events", { params, signal })), {
    everySeconds: 5,
    on: (change) => change.nodes.has(name),
  });
  return (
    <Card title="Health events">
      <Loaded query={query} what="its health events">
        {({ items }) =>
          items.length === 0 ? (
            <Empty title="None lately">What your monitors publish about this node shows here.</Empty>
          ) : (
            <Table
              name="health events"
              rows={items}
              first={10}
              columns={[
                ["At", (event) => <Time at={event.at} as="exact" />],
                ["Agent", (event) => event.agent],
                ["Event", (event) => event.what, "text"],
                ["Effect", (event) => event.effect, "text"],
              ]}
            />
          )
        }
      </Loaded>
    </Card>
  );
}
