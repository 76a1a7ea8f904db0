const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
] as const;

export const byName = new Intl.Collator("en", { numeric: true }).compare;

export function number(value: number): string {
  return value > 0 && value < 0.05 ? "<0.1" : NUMBER.format(value < 100 ? value : Math.round(value));
}

export function count(value: number, noun: string): string {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function percent(share: number | null, digits = 0): string {
  return share === null ? "–" : `${(share * 100).toFixed(digits)}%`;
}

/** In its two largest units, such as `3h 12m`. From ten minutes on it has no seconds. */
export function duration(seconds: number): string {
  let left = seconds < 600 ? Math.max(Math.round(seconds), 0) : Math.floor(seconds / 60) * 60;
  const parts = UNITS.map(([unit, size]) => {
    const amount = Math.floor(left / size);
    left -= amount * size;
    return amount ? `${amount}${unit}` : "";
  });
  const first = parts.findIndex(Boolean);
  return first < 0
    ? "0s"
    : parts
        .slice(first, first + 2)
        .join(" ")
        .trim();
}

export function hours(value: number | null): string {
  return value === null ? "–" : duration(value * 3600);
}

export function some(names: readonly string[], shown = 5): string {
  const more = names.length - shown;
  return names.slice(0, shown).join(", ") + (more > 0 ? ` and ${number(more)} more` : "");
}

export function capital(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** `detach_volumes` as words. */
export function words(name: string): string {
  return name.replaceAll("_", " ");
}

export const SERVICE_ACCOUNT = "system:serviceaccount:";

export function shortName(user: string): string {
  return user.startsWith(SERVICE_ACCOUNT) ? user.slice(SERVICE_ACCOUNT.length) : user;
}
