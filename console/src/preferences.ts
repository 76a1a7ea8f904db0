// All that the console keeps in lasting storage.
import { effect, signal } from "@preact/signals";

function kept(name: string) {
  const value = signal(localStorage.getItem(name) ?? "");
  effect(() => (value.value ? localStorage.setItem(name, value.value) : localStorage.removeItem(name)));
  return value;
}

/** `light`, `dark`, or empty for the system's. */
export const theme = kept("nodemend.theme");
/** `UTC`, or empty for the browser's. */
export const zone = kept("nodemend.zone");

effect(() => {
  document.documentElement.dataset.theme = theme.value;
});

const system = matchMedia("(prefers-color-scheme: dark)");
const systemIsDark = signal(system.matches);
system.addEventListener("change", () => {
  systemIsDark.value = system.matches;
});

export const isDark = () => (theme.value ? theme.value === "dark" : systemIsDark.value);
