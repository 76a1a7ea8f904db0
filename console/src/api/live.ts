// Follows the stream of changes, and keeps the nodes and the fleet as they are now.
import { batch, signal } from "@preact/signals";
import { createParser, type EventSourceMessage } from "eventsource-parser";
import { byName } from "../format";
import { ApiError, allPages, answer, api, messageOf } from "./client";
import type { Fleet, Node } from "./types";

const SILENCE_MS = 4000; // the API sends something every second
const RETRY_MS = 1500;

/** `wholeAt` is when the data was last known to be current. */
export type Connection = { state: "connecting" | "live" | "lost"; wholeAt?: Date; error?: ApiError };
export type Change = { everything: boolean; fleet: boolean; nodes: Set<string> };

export const connection = signal<Connection>({ state: "connecting" });
/** In their natural order, with the one label that they were read with. Null until they have been. */
export const inventory = signal<{ label: string; nodes: Node[] } | null>(null);
export const fleet = signal<Fleet | null>(null);
export const listeners = new Set<(change: Change) => void>();

let wholeAt: Date | undefined;

/** Whether what is on the screen may be old. Before the first connection there is nothing old to show. */
export function isStale(): boolean {
  const { state, wholeAt } = connection.value;
  return state === "lost" || (state === "connecting" && wholeAt !== undefined);
}

/** Until the signal aborts. */
export async function follow(label: string, stop: AbortSignal): Promise<void> {
  while (!stop.aborted) {
    try {
      await followOnce(label, stop);
    } catch (error) {
      if (!stop.aborted) {
        lose(error instanceof ApiError ? error : new ApiError(`the stream broke: ${messageOf(error)}`, "unreachable"));
      }
    }
    await new Promise((wake) => setTimeout(wake, RETRY_MS));
  }
}

/** Nothing follows the stream for now, so what is on the screen will age. */
export function suspend(): void {
  connection.value = { state: "connecting", wholeAt };
}

export function clear(): void {
  wholeAt = undefined;
  batch(() => {
    inventory.value = fleet.value = null;
    suspend();
  });
}

function lose(error: ApiError): void {
  if (error.code === "forbidden") {
    clear();
  }
  connection.value = { state: "lost", wholeAt, error };
}

async function followOnce(label: string, stop: AbortSignal): Promise<void> {
  const own = new AbortController();
  const signal = AbortSignal.any([stop, own.signal]);
  const silent = new ApiError("the API has gone silent", "unreachable");
  const unlessSilent = <T>(waiting: Promise<T>) => {
    let timer = 0;
    const timeout = new Promise<never>((_, reject) => {
      timer = setTimeout(reject, SILENCE_MS, silent);
    });
    return Promise.race([waiting, timeout]).finally(() => clearTimeout(timer));
  };
  try {
    const query = { runs: false, label: label ? [label] : [] };
    const options = { params: { query }, headers: { Accept: "text/event-stream" }, signal };
    const body = await unlessSilent(answer(api.GET("/api/v1/changes", { ...options, parseAs: "stream" })));
    const reader = (body as ReadableStream).pipeThrough(new TextDecoderStream()).getReader();
    const events: EventSourceMessage[] = [];
    const parser = createParser({ onEvent: (event) => events.push(event) });
    for (;;) {
      const { value, done } = await unlessSilent(reader.read());
      if (done) {
        throw new ApiError("the API has closed the stream; it may be restarting", "unreachable");
      }
      parser.feed(value);
      await take(events.splice(0), label, signal);
    }
  } finally {
    own.abort();
  }
}

async function take(events: EventSourceMessage[], label: string, signal: AbortSignal): Promise<void> {
  const reset = events.findLastIndex(({ event }) => event === "reset");
  if (reset >= 0) {
    const slow = setTimeout(() => connection.value.state === "live" && suspend(), SILENCE_MS);
    await readAnew(label, signal).finally(() => clearTimeout(slow));
  }
  signal.throwIfAborted();
  const change: Change = { everything: reset >= 0, fleet: false, nodes: new Set() };
  const changed = new Map<string, Node | null>();
  for (const { event, data } of events.slice(reset + 1)) {
    const value = JSON.parse(data);
    if (event === "error") {
      throw new ApiError(value.error, value.code);
    }
    if (event === "fleet") {
      fleet.value = value;
      change.fleet = true;
    } else if (event === "node" || event === "gone") {
      changed.set(value.node, event === "node" ? value : null);
      change.nodes.add(value.node);
    }
  }
  if (changed.size && inventory.value) {
    inventory.value = { label, nodes: merged(inventory.value.nodes, changed) };
  }
  wholeAt = new Date();
  if (connection.value.state !== "live" && inventory.value) {
    connection.value = { state: "live" };
  }
  for (const listener of events.length ? listeners : []) {
    listener(change);
  }
}

async function readAnew(label: string, signal: AbortSignal): Promise<void> {
  const labels = label ? [label] : [];
  const [nodes, limits] = await Promise.all([
    allPages((page) => answer(api.GET("/api/v1/nodes", { params: { query: { ...page, label: labels } }, signal }))),
    answer(api.GET("/api/v1/fleet", { signal })),
  ]);
  signal.throwIfAborted();
  batch(() => {
    inventory.value = { label, nodes: sorted(nodes) };
    fleet.value = limits;
  });
}

function merged(known: Node[], changed: Map<string, Node | null>): Node[] {
  const nodes: Node[] = [];
  for (const node of known) {
    const now = changed.has(node.node) ? changed.get(node.node) : node;
    changed.delete(node.node);
    if (now) {
      nodes.push(now);
    }
  }
  const joined = [...changed.values()].filter((node) => node !== null);
  return joined.length ? sorted([...nodes, ...joined]) : nodes;
}

function sorted(nodes: Node[]): Node[] {
  return nodes.sort((one, other) => byName(one.node, other.node));
}
