// What needs a person, the most urgent first.
import type { About, Engine, Fleet, Node } from "../api/types";
import { nodeHref, rollHref } from "../router";
import { STATES, stateOf, whyOf } from "./states";

export type Need = { look: string; state: string; subject: string; href?: string; why: string; since?: string };

const URGENCY = ["failed", "not-ready", "blocked", "held", "parked"];

export function needsOfTheEngine(fleet: Fleet | null, engine: Engine | null, about: About | null): Need[] {
  const needs: Need[] = [];
  const add = (look: string, state: string, subject: string, why: string, href?: string) =>
    needs.push({ look, state, subject, why, href });
  if (engine?.workers.length === 0) {
    add("failed", "Down", "Workers", "no worker consumes, so no run advances; start `nodemend worker`");
  }
  if (fleet?.problem) {
    add("failed", "Stopped", "Admission", fleet.problem);
  }
  for (const one of fleet ? [{ ...fleet, name: "" }, ...(fleet.pools ?? [])] : []) {
    if (one.breaker_open) {
      const why = `${one.unhealthy} nodes are unhealthy, so automatic runs wait; check the detectors and the network`;
      add("failed", "Open", one.name ? `Breaker of ${one.name}` : "Breaker", why);
    }
  }
  if (fleet?.paused) {
    add("held", "Paused", "Fleet", fleet.paused);
  }
  for (const { batch, stopped } of fleet?.rolls ?? []) {
    if (stopped) {
      add("failed", "Stopped", `Roll ${batch ?? "of planned rules"}`, stopped, batch ? rollHref(batch) : "#/rolls");
    }
  }
  for (const [node, state] of Object.entries(fleet?.places ?? {})) {
    if (state === "lost") {
      add("failed", "Lost", node, "it never returned to service, and keeps its place in the budget", nodeHref(node));
    }
  }
  if (about?.history_problem) {
    add("faulty", "Failing", "History", about.history_problem);
  }
  for (const [what, why] of Object.entries(fleet?.set_aside ?? {})) {
    add("faulty", "Set aside", what, why);
  }
  return needs;
}

export function needsOfNodes(nodes: readonly Node[]): Need[] {
  const needs: Need[] = [];
  for (const node of nodes) {
    const look = stateOf(node);
    if (URGENCY.includes(look)) {
      const state = STATES[look];
      needs.push({
        look,
        state,
        subject: node.node,
        href: nodeHref(node.node),
        why: whyOf(node),
        since: node.run?.since,
      });
    }
  }
  return needs.sort((one, other) => URGENCY.indexOf(one.look) - URGENCY.indexOf(other.look));
}
