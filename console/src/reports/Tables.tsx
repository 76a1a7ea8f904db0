import { answer, api } from "../api/client";
import type { Figures, Report } from "../api/types";
import { hours, number, percent } from "../format";
import { nodeHref } from "../router";
import { Badge } from "../ui/Badge";
import { Export } from "../ui/Export";
import { Card } from "../ui/layout";
import { Empty } from "../ui/Notice";
import { type Column, Table } from "../ui/Table";
import { Time } from "../ui/Time";
import type { Scope } from "./ReportsPage";

type Name = "pools" | "causes" | "cures" | "machines" | "lemons";
type Props<T> = { title: string; name: Name; rows: readonly T[]; columns: Column<T>[]; none: string; scope: Scope };

const POOLS: Column<Figures>[] = [
  ["Pool", (row) => row.pool ?? <strong>All</strong>],
  ["Machines", (row) => number(row.machines), "number"],
  ["Availability", (row) => percent(row.availability, 3), "number"],
  ["Faults", (row) => number(row.faults), "number"],
  ["GPU-hours: faults", (row) => number(row.fault_gpu_hours), "number"],
  ["GPU-hours: planned", (row) => number(row.planned_gpu_hours), "number"],
  ["Repairs", (row) => number(row.repairs), "number"],
  ["Median", (row) => hours(row.repair_median_hours), "number"],
  ["90th percentile", (row) => hours(row.repair_p90_hours), "number"],
  ["With no person", (row) => percent(row.repaired_unattended), "number"],
  [
    "Runs",
    (row) =>
      Object.entries(row.runs)
        .map(([state, runs]) => `${number(runs)} ${state}`)
        .join(", "),
    "text",
  ],
];

function Section<T>({ title, name, rows, columns, none, scope }: Props<T>) {
  const query = { ...scope, format: "csv", table: name } as const;
  const read = () => answer(api.GET("/api/v1/report", { params: { query }, parseAs: "blob" }));
  return (
    <Card title={title} aside={rows.length > 0 && <Export name={name} read={read} />}>
      {rows.length ? <Table name={name} rows={rows} columns={columns} first={8} /> : <Empty title="None">{none}</Empty>}
    </Card>
  );
}

export function Tables({ report, scope }: { report: Report; scope: Scope }) {
  const link = ({ node }: { node: string }) => <a href={nodeHref(node)}>{node}</a>;
  const pools = report.pools.length > 1 ? [...report.pools, report.total] : report.pools;
  const longer = "Choose a longer period to look further back.";
  return (
    <>
      <Section
        title="Pools"
        name="pools"
        scope={scope}
        rows={pools}
        columns={POOLS}
        none="The history has no node yet."
      />
      <div class="halves">
        <Section
          title="Lemons"
          name="lemons"
          scope={scope}
          rows={report.lemons}
          none="A machine that keeps failing shows here, until it passes a verify."
          columns={[
            ["Node", link],
            ["Pool", (row) => row.pool],
            ["Episodes", (row) => row.episodes, "number"],
            ["A lemon since", (row) => <Time at={row.since} />],
          ]}
        />
        <Section
          title="The worst machines"
          name="machines"
          scope={scope}
          rows={report.machines}
          none={longer}
          columns={[
            [
              "Node",
              (row) => (
                <>
                  {link(row)} {row.lemon && <Badge state="lemon" look="lemon" />}
                </>
              ),
            ],
            ["Pool", (row) => row.pool],
            ["Episodes", (row) => row.episodes, "number"],
            ["Faults", (row) => row.faults, "number"],
            ["GPU-hours", (row) => number(row.fault_gpu_hours), "number"],
          ]}
        />
        <Section
          title="Causes"
          name="causes"
          scope={scope}
          rows={report.causes.toSorted((one, other) => other.fault_node_hours - one.fault_node_hours)}
          none={longer}
          columns={[
            ["Cause", (row) => row.cause, "text"],
            ["Pool", (row) => row.pool],
            ["Faults", (row) => number(row.faults), "number"],
            ["Node-hours", (row) => number(row.fault_node_hours), "number"],
            ["GPU-hours", (row) => number(row.fault_gpu_hours), "number"],
          ]}
        />
        <Section
          title="Cures"
          name="cures"
          scope={scope}
          rows={report.cures.toSorted((one, other) => other.repairs - one.repairs)}
          none={longer}
          columns={[
            ["Cause", (row) => row.cause, "text"],
            ["Pool", (row) => row.pool],
            ["Cured by", (row) => row.cure],
            ["Repairs", (row) => number(row.repairs), "number"],
          ]}
        />
      </div>
    </>
  );
}
