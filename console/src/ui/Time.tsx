import { computed, signal } from "@preact/signals";
import { duration } from "../format";
import { zone } from "../preferences";

const now = signal(Date.now());
setInterval(() => {
  now.value = Date.now();
}, 1000);

const formats = computed(() => {
  const timeZone = zone.value === "UTC" ? "UTC" : undefined;
  const clock = { timeZone, timeZoneName: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const;
  const day = { month: "short", day: "numeric" } as const;
  return {
    clock: new Intl.DateTimeFormat("en-GB", { ...clock, second: "2-digit" }),
    thisYear: new Intl.DateTimeFormat("en-GB", { ...clock, ...day }),
    exact: new Intl.DateTimeFormat("en-GB", { ...clock, ...day, second: "2-digit" }),
    dated: new Intl.DateTimeFormat("en-GB", { ...clock, ...day, year: "numeric" }),
  };
});

const HALF_A_YEAR_MS = 182 * 86_400_000;

/** With its zone. `clock` leaves out the day. */
export function Time({ at, as = "thisYear" }: { at: string | Date; as?: "clock" | "thisYear" | "exact" }) {
  const date = new Date(at);
  const format = Math.abs(Date.now() - date.getTime()) > HALF_A_YEAR_MS ? "dated" : as;
  return <time dateTime={date.toISOString()}>{formats.value[format].format(date)}</time>;
}

/** From then until now, or from now until then. */
export function Elapsed({ at }: { at: string | Date }) {
  return <span class="nowrap">{duration(Math.abs(now.value - new Date(at).getTime()) / 1000)}</span>;
}

export function secondsBetween(from: string, to: string): number {
  return (Date.parse(to) - Date.parse(from)) / 1000;
}
