import { answer, api } from "../api/client";
import { useQuery } from "../api/query";
import type { AuditEntry } from "../api/types";
import { capital, SERVICE_ACCOUNT } from "../format";
import { PERIODS } from "../reports/ReportsPage";
import { hrefWith, nodeHref, parameter, replace, runHref } from "../router";
import { Badge } from "../ui/Badge";
import { Export } from "../ui/Export";
import { Input, inUrl, PoolSelect, Select } from "../ui/fields";
import { Gaps } from "../ui/Gaps";
import { Card, PageHead } from "../ui/layout";
import { Empty, Loaded } from "../ui/Notice";
import { type Column, Table } from "../ui/Table";
import { Time } from "../ui/Time";

const ANSWERS = ["accepted", "done", "skipped", "refused", "forbidden", "unauthenticated", "invalid", "unavailable"];

const COLUMNS: Column<AuditEntry>[] = [
  ["When", (entry) => <Time at={entry.at} as="exact" />],
  ["Who", Who],
  ["What", (entry) => (entry.run ? <a href={runHref(entry.run)}>{entry.action}</a> : entry.action)],
  ["Node", (entry) => (entry.node ? <a href={nodeHref(entry.node)}>{entry.node}</a> : "–")],
  ["Pool", (entry) => entry.pool ?? "–"],
  ["Answer", (entry) => <Badge state={entry.answer} />],
  ["Why", Details, "text"],
];

function Who({ user, verified }: AuditEntry) {
  if (!user) {
    return <span class="muted">unknown</span>;
  }
  return (
    <>
      <a href={hrefWith({ user, cursor: null })}>{user}</a>
      {!verified && <small> (unverified)</small>}
    </>
  );
}

function Details({ reason, detail, options }: AuditEntry) {
  const given = Object.entries(options).map(([key, value]) => `${key}: ${JSON.stringify(value)}`);
  return (
    <>
      <p>{reason}</p>
      <p class="muted">{detail}</p>
      <small>{given.join(" · ")}</small>
    </>
  );
}

export function AuditPage() {
  const given = (name: string) => parameter(name).trim() || undefined;
  const list = (name: string) => [given(name) ?? []].flat();
  const period = { since: given("since") };
  const filters = { ...period, user: given("user"), node: given("node"), pool: list("pool"), answer: list("answer") };
  const cursor = given("cursor");
  const query = useQuery(
    JSON.stringify([filters, cursor]),
    async (signal) => {
      const [page, gaps] = await Promise.all([
        answer(api.GET("/api/v1/audit", { params: { query: { ...filters, cursor, limit: 50 } }, signal })),
        answer(api.GET("/api/v1/gaps", { params: { query: period }, signal })),
      ]);
      return { ...page, gaps: gaps.items };
    },
    { everySeconds: 3, on: () => true, gapMs: 1000 },
  );
  const read = () =>
    answer(api.GET("/api/v1/audit", { params: { query: { ...filters, format: "csv" } }, parseAs: "blob" }));
  const field = (name: string) => inUrl(name, "cursor");
  const turnTo = (next: string | null) => () => replace(hrefWith({ cursor: next }));
  const fields = (
    <div class="filters">
      <Input label="User" placeholder="The whole name" {...field("user")} />
      <Input label="Node" placeholder="The whole name" {...field("node")} />
      <PoolSelect {...field("pool")} />
      <Select
        label="Answer"
        options={[["", "Any"], ...ANSWERS.map((one): [string, string] => [one, capital(one)])]}
        {...field("answer")}
      />
      <Select label="Period" options={[["", "All time"], ...PERIODS]} {...field("since")} />
    </div>
  );
  return (
    <>
      <PageHead title="Audit" aside={<Export name="audit" text="Audit as CSV" read={read} />} />
      <Card title="Who did what" aside={fields}>
        <Loaded query={query} what="the audit">
          {({ items, next, gaps }) => (
            <>
              <Gaps gaps={gaps} />
              {items.length ? (
                <Table name="the audit" rows={items} columns={COLUMNS} keyOf={(entry) => entry.id} />
              ) : (
                <Empty title="No entry matches">
                  Each request and command shows here. <a href="#/audit">Clear the filters</a> to see them all.
                  {filters.user && !filters.user.startsWith(SERVICE_ACCOUNT) && (
                    <>
                      {" "}
                      A service account's whole name is like{" "}
                      <a href={hrefWith({ user: SERVICE_ACCOUNT + filters.user })}>{SERVICE_ACCOUNT + filters.user}</a>.
                    </>
                  )}
                </Empty>
              )}
              <div class="pager">
                {cursor && (
                  <button type="button" onClick={turnTo(null)}>
                    Newest
                  </button>
                )}
                {next && (
                  <button type="button" onClick={turnTo(next)}>
                    Older
                  </button>
                )}
              </div>
            </>
          )}
        </Loaded>
      </Card>
    </>
  );
}
