// What each action is called, and what it will do.
import type { NodeAction } from "../api/types";
import { capital } from "../format";

export const EFFECTS: Record<string, string> = {
  cordon: "Keeps new pods off the node until someone releases it. Its pods stay.",
  drain: "Cordons the node and evicts its pods. It stays cordoned until someone releases it.",
  reboot: "Drains the node, has its machine rebooted, verifies it and returns it to service.",
  terminate: "Drains the node and has its machine terminated. This cannot be undone.",
  cancel: "Calls the run off, and dismisses the node's faults. If the machine was signalled, the node stays held.",
  extend: "Gives the current stage more time.",
  park: "Keeps the node cordoned for repair, and frees its place in the budget for another node.",
  release: "Undoes nodemend's changes, so that the node returns to service untested, and dismisses its faults.",
  retry: "Starts the run's action again, from the drain.",
  verify: "Tests the node with no reboot, and returns it to service if it passes.",
  fence: "Powers the machine off, deletes its pods without a drain, and powers it on again. It passes the breaker.",
};
const CONFIRM_OFF =
  "You vouch that the machine is off, and its pods are deleted without a drain. If it still runs, their data can be corrupted.";
const FORCED: Record<string, string> = {
  release: "It is forced past an open fault, a fence, or a call to the machine that may still be under way.",
  verify: "It is forced, since no Job would test the open fault.",
};

export function titleOf({ action, force, confirm_off }: NodeAction): string {
  if (confirm_off) {
    return "Confirm off";
  }
  return force ? `Force ${action}` : capital(action);
}

export function effectOf({ action, confirm_off }: NodeAction): string {
  return confirm_off ? CONFIRM_OFF : (EFFECTS[action] ?? "");
}

export function forceOf({ action }: NodeAction): string {
  return FORCED[action] ?? "It is forced past `ignore_labels`, which matches this node.";
}
