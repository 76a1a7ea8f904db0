import type { Node } from "../api/types";

// Each node is in exactly one. The keys are in URLs, and are also the names of their looks.
export const STATES = {
  failed: "Failed",
  "not-ready": "Not ready",
  blocked: "Blocked",
  held: "Held",
  parked: "Parked",
  running: "Running",
  queued: "Queued",
  faulty: "Open fault",
  cordoned: "Cordoned",
  unmanaged: "Not managed",
  ok: "In service",
} as const;
export type State = keyof typeof STATES;

// A run with one of these goes on by itself only once someone has mended something.
const STUCK = [
  "DrainBlocked",
  "PowerOnOwed",
  "ProviderUnreachable",
  "PodsNotFreed",
  "NodeUpdateFailing",
  "StageRetrying",
];

export function stateOf(node: Node): State {
  if (node.run?.state === "running" && STUCK.includes(node.run.code)) {
    return "blocked";
  }
  if (node.run) {
    return node.run.state in STATES ? (node.run.state as State) : "running";
  }
  if (!node.managed) {
    return "unmanaged";
  }
  if (node.ready !== "True") {
    return "not-ready";
  }
  if (node.faults.length) {
    return "faulty";
  }
  return node.cordoned ? "cordoned" : "ok";
}

/** Why a node is in its state, in a line. */
export function whyOf(node: Node): string {
  if (node.run) {
    const { action, reason, summary, code } = node.run;
    return `${reason ? `${reason} · ` : ""}${action}: ${summary ?? code}`;
  }
  const faults = node.faults.map((fault) => fault.what + (fault.dismissed ? " (dismissed)" : "")).join("; ");
  const reasons: Partial<Record<State, string>> = {
    unmanaged: "the settings keep nodemend away from it",
    "not-ready": `Ready is ${node.ready ?? "not reported"}, and no run has started for that`,
    faulty: faults,
    cordoned: "cordoned, but not by nodemend",
  };
  return reasons[stateOf(node)] ?? "";
}
