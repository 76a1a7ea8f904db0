import { useEffect, useRef } from "preact/hooks";
import { answer, api } from "../api/client";
import { useQuery } from "../api/query";
import type { Report } from "../api/types";
import { duration, number } from "../format";
import { isDark } from "../preferences";
import { Card } from "../ui/layout";
import { Empty, Loaded } from "../ui/Notice";
import { type Column, Table } from "../ui/Table";
import type { Bars } from "./chart";
import type { Scope } from "./ReportsPage";

const HOUR_MS = 3_600_000;
const STEPS = [1, 2, 6, 24, 7 * 24, 30 * 24, 365 * 24].map((hours) => hours * HOUR_MS);
const BARS_AT_MOST = 31;
const CAUSES = 8;
const DAY = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", month: "short", day: "numeric" });
const HOUR = new Intl.DateTimeFormat("en-GB", {
  timeZone: "UTC",
  day: "numeric",
  month: "short",
  hour: "2-digit",
  minute: "2-digit",
});

/** A fleet without GPUs is counted in node-hours. */
function unitOf(report: Report) {
  return report.total.gpu_hours > 0
    ? ({ name: "GPU-hours", fault: "fault_gpu_hours", planned: "planned_gpu_hours" } as const)
    : ({ name: "Node-hours", fault: "fault_node_hours", planned: "planned_node_hours" } as const);
}

function Plot({ bars, name }: { bars: Bars; name: string }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const drawn = JSON.stringify([bars, isDark()]);
  useEffect(() => {
    const chart = import("./chart").then(({ draw }) => canvas.current && draw(canvas.current, bars));
    return () => void chart.then((one) => one?.destroy());
  }, [drawn]);
  const columns = bars.series.map(
    ({ name, values }): Column<number> => [name, (row) => number(values[row] ?? 0), "number"],
  );
  return (
    <>
      <div class="plot">
        <canvas ref={canvas} role="img" aria-label={`A plot of ${name}. Its figures follow`} />
      </div>
      <details>
        <summary>As a table</summary>
        <Table
          name={name}
          rows={[...bars.labels.keys()]}
          columns={[[bars.of, (row) => bars.labels[row]], ...columns]}
        />
      </details>
    </>
  );
}

/** A report for each bar, one after another. */
export function OverTime({ report, scope }: { report: Report; scope: Scope }) {
  const unit = unitOf(report);
  const [since, until] = [Date.parse(report.since), Date.parse(report.until)];
  const step = STEPS.find((ms) => (until - since) / ms < BARS_AT_MOST) ?? (until - since) / BARS_AT_MOST;

  async function read(signal: AbortSignal): Promise<Bars> {
    const totals = [];
    for (let start = Math.floor(since / step) * step; start < until; start += step) {
      const [from, to] = [Math.max(start, since), Math.min(start + step, until)].map((ms) =>
        new Date(ms).toISOString(),
      );
      const query = { pool: scope.pool, since: from, until: to };
      const { total } = await answer(api.GET("/api/v1/report", { params: { query }, signal }));
      totals.push({ label: (step < 24 * HOUR_MS ? HOUR : DAY).format(start), total });
    }
    return {
      of: "From (UTC)",
      labels: totals.map(({ label }) => label),
      series: [
        { name: "Faults", colour: "--plot-faults", values: totals.map(({ total }) => total[unit.fault]) },
        {
          name: "Planned work",
          colour: "--plot-planned",
          hollow: true,
          values: totals.map(({ total }) => total[unit.planned]),
        },
      ],
    };
  }

  const query = useQuery(JSON.stringify(scope), read, { everySeconds: 300 });
  return (
    <Card title={`${unit.name} lost over time`} aside={<small>A bar is {duration(step / 1000)}, in UTC</small>}>
      <Loaded query={query} what="each bar's figures">
        {(bars) =>
          bars.series.some(({ values }) => values.some(Boolean)) ? (
            <Plot bars={bars} name="hours lost over time" />
          ) : (
            <Empty title="No hour was lost in this period">Choose a longer one to look further back.</Empty>
          )
        }
      </Loaded>
    </Card>
  );
}

export function Causes({ report }: { report: Report }) {
  const unit = unitOf(report);
  const sums = [...Map.groupBy(report.causes, ({ cause }) => cause)]
    .map(([cause, rows]) => ({ cause, lost: rows.reduce((sum, row) => sum + row[unit.fault], 0) }))
    .sort((one, other) => other.lost - one.lost)
    .slice(0, CAUSES);
  const series = [{ name: unit.name, colour: "--plot-faults", values: sums.map(({ lost }) => lost) }];
  return (
    <Card title={`${unit.name} lost, by cause`}>
      {sums.length ? (
        <Plot
          bars={{ of: "Cause", labels: sums.map(({ cause }) => cause), series, sideways: true }}
          name="hours lost by cause"
        />
      ) : (
        <Empty title="No fault in this period">Choose a longer one to look further back.</Empty>
      )}
    </Card>
  );
}
