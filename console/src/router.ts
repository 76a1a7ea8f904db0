// Views live in the URL's fragment, so the console works under any path that a proxy gives it.
import { signal } from "@preact/signals";

type Query = Record<string, string | null | undefined>;

function current() {
  const [path = "", ...rest] = location.hash.slice(1).split("?");
  return { path: path || "/", query: new URLSearchParams(rest.join("?")) };
}

export const route = signal(current());

// `hashchange` is only queued, so a field that is used before it comes would build on the last view's parameters.
addEventListener("popstate", () => {
  route.value = current();
});

export function href(path: string, query: Query = {}): string {
  const text = new URLSearchParams(Object.entries(query).filter((pair): pair is [string, string] => !!pair[1]));
  return text.size ? `#${path}?${text}` : `#${path}`;
}

/** The current view, with some of its parameters changed. */
export function hrefWith(changes: Query): string {
  return href(route.value.path, { ...Object.fromEntries(route.value.query), ...changes });
}

/** Without an entry in the browser's history, which each key of a search would otherwise get. */
export function replace(target: string): void {
  history.replaceState(null, "", target);
  route.value = current();
}

export function parameter(name: string): string {
  return route.value.query.get(name) ?? "";
}

export const nodeHref = (name: string) => `#/nodes/${name}`;
export const runHref = (id: string) => `#/runs/${id}`;
export const rollHref = (batch: string) => `#/rolls/${batch}`;
