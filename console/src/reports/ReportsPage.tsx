import { answer, api } from "../api/client";
import { useQuery } from "../api/query";
import type { Report } from "../api/types";
import { count, hours, number, percent } from "../format";
import { parameter } from "../router";
import { Export } from "../ui/Export";
import { inUrl, PoolSelect, Select } from "../ui/fields";
import { Gaps } from "../ui/Gaps";
import { PageHead, Tile } from "../ui/layout";
import { Loaded } from "../ui/Notice";
import { Time } from "../ui/Time";
import { Causes, OverTime } from "./plots";
import { Tables } from "./Tables";

export const PERIODS: [string, string][] = [
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["90d", "Last 90 days"],
  ["365d", "Last 365 days"],
];

export type Scope = { since: string; until?: string; pool: string[] };

export function ReportsPage() {
  const pool = parameter("pool");
  const scope = {
    since: parameter("since") || "30d",
    until: parameter("until") || undefined,
    pool: pool ? [pool] : [],
  };
  const query = useQuery(
    JSON.stringify(scope),
    (signal) => answer(api.GET("/api/v1/report", { params: { query: scope }, signal })),
    { everySeconds: 30 },
  );
  const runs = () =>
    answer(api.GET("/api/v1/history", { params: { query: { ...scope, format: "csv" } }, parseAs: "blob" }));
  return (
    <>
      <PageHead
        title="Reports"
        aside={
          <div class="filters">
            <Select label="Period" options={PERIODS} {...inUrl("since", "until")} value={scope.since} />
            <PoolSelect {...inUrl("pool")} />
            <Export name="runs" text="Runs as CSV" read={runs} />
          </div>
        }
      />
      <Loaded query={query} what="the report">
        {(report) => (
          <>
            <p class="muted">
              From <Time at={report.since} /> until <Time at={report.until} />.
              {Date.parse(report.history_begins) > Date.parse(report.since) && (
                <>
                  {" "}
                  No hour is counted before the history begins, at <Time at={report.history_begins} />.
                </>
              )}
            </p>
            <Gaps gaps={report.gaps} />
            <Headlines report={report} />
            <div class="halves">
              <OverTime report={report} scope={scope} />
              <Causes report={report} />
            </div>
            <Tables report={report} scope={scope} />
          </>
        )}
      </Loaded>
    </>
  );
}

function Headlines({ report: { total } }: { report: Report }) {
  return (
    <dl class="tiles headlines">
      <Tile
        name="Availability"
        value={percent(total.availability, 3)}
        note={`of ${number(total.node_hours)} node-hours`}
      />
      <Tile
        name="GPU-hours lost to faults"
        value={number(total.fault_gpu_hours)}
        note={`${number(total.fault_node_hours)} node-hours`}
      />
      <Tile
        name="Lost to planned work"
        value={number(total.planned_gpu_hours)}
        note={`${number(total.planned_node_hours)} node-hours`}
      />
      <Tile
        name="Faults"
        value={number(total.faults)}
        note={`on ${number(total.faulty_machines)} of ${count(total.machines, "machine")}`}
      />
      <Tile
        name="Median repair"
        value={hours(total.repair_median_hours)}
        note={`90th percentile: ${hours(total.repair_p90_hours)}`}
      />
      <Tile
        name="Repaired with no person"
        value={percent(total.repaired_unattended)}
        note={`of ${count(total.repairs, "repair")}`}
      />
    </dl>
  );
}
