// Loaded only for the reports, since it is larger than all the rest.
import { BarController, BarElement, CategoryScale, Chart, Legend, LinearScale, Tooltip } from "chart.js";

Chart.register(BarController, BarElement, CategoryScale, LinearScale, Legend, Tooltip);

/** A series' `colour` names a CSS variable. A second one is `hollow`, to differ by more than colour. */
export type Bars = {
  of: string;
  labels: string[];
  series: { name: string; colour: string; hollow?: boolean; values: number[] }[];
  sideways?: boolean;
};

export function draw(canvas: HTMLCanvasElement, { labels, series, sideways }: Bars): Chart {
  const resolved = (variable: string) => {
    canvas.style.color = `var(${variable})`;
    return getComputedStyle(canvas).color;
  };
  Chart.defaults.color = resolved("--muted");
  Chart.defaults.font.family = getComputedStyle(canvas).fontFamily;
  const common = { stacked: true, border: { display: false } };
  const longest = (canvas.parentElement?.clientWidth ?? 0) / 16; // the axis cuts a longer name off at its start
  const callback = (index: string | number) => {
    const name = labels[Number(index)] ?? "";
    return name.length > longest ? `${name.slice(0, longest - 1)}…` : name;
  };
  const ticks = { maxRotation: 0, autoSkipPadding: sideways ? 0 : 16, callback };
  const names = { ...common, grid: { display: false }, ticks };
  const amounts = { ...common, grid: { color: resolved("--line") }, ticks: { maxTicksLimit: 6 } };
  const datasets = series.map(({ name, colour, hollow, values }) => ({
    label: name,
    data: values,
    borderColor: resolved(colour),
    backgroundColor: resolved(hollow ? "--surface" : colour),
    borderWidth: hollow ? 2 : 0,
    borderRadius: 3,
    maxBarThickness: 26,
  }));
  return new Chart(canvas, {
    type: "bar",
    data: { labels, datasets },
    options: {
      animation: false,
      locale: "en",
      maintainAspectRatio: false,
      indexAxis: sideways ? "y" : "x",
      interaction: { mode: "index", intersect: false, axis: sideways ? "y" : "x" },
      scales: sideways ? { x: amounts, y: names } : { x: names, y: amounts },
      plugins: { legend: { display: series.length > 1, align: "end", labels: { boxWidth: 12 } } },
    },
  });
}
