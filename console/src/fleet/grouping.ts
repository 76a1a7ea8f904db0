// The label by which the map groups nodes. Only that one is read, since real Nodes have a hundred.
import { signal } from "@preact/signals";
import { useEffect } from "preact/hooks";
import { answer, api } from "../api/client";
import { clear, follow, inventory, suspend } from "../api/live";
import { useQuery } from "../api/query";
import { route } from "../router";

export const NO_LABEL = "-";
const USUAL = [/(^|[/._-])rack(-?(id|name))?$/i, /(^|[/._-])zone$/i];

export const labels = signal<{ key: string; values: number }[]>([]);

// A browser opens six connections to a host, so a tab that nobody sees gives up its stream.
const isVisible = signal(!document.hidden);
document.addEventListener("visibilitychange", () => {
  isVisible.value = !document.hidden;
});

function usualLabel(): string {
  const keys = labels.value.map(({ key }) => key);
  return USUAL.map((pattern) => keys.find((key) => pattern.test(key))).find(Boolean) ?? "";
}

function wantedLabel(): string {
  const known = inventory.peek();
  if (route.value.path !== "/" && known) {
    return known.label;
  }
  const asked = route.value.query.get("by");
  return asked === NO_LABEL ? "" : (asked ?? usualLabel());
}

export function useInventory(): void {
  const read = async (signal: AbortSignal) => {
    labels.value = (await answer(api.GET("/api/v1/labels", { signal }))).items;
    return true;
  };
  const query = useQuery("labels", read, { everySeconds: 300, on: () => false });
  const canBegin = !!(query.data || query.error) && isVisible.value;
  const label = wantedLabel();
  useEffect(() => {
    const stop = new AbortController();
    if (canBegin) {
      follow(label, stop.signal);
    } else {
      suspend();
    }
    return () => stop.abort();
  }, [label, canBegin]);
  useEffect(() => clear, []);
}
