// Who asked for a roll, and for what, is in the audit alone once its runs have ended.
import { answer, api } from "../api/client";
import { type AuditEntry, isAction } from "../api/types";

export type Asked = AuditEntry & { batch: string; nodes: string[] };

/** The rolls among the audit's latest 1,000 entries of the last week, newest first. */
export async function recentRolls(signal: AbortSignal): Promise<Asked[]> {
  const query = { since: "7d", limit: 1000, answer: ["accepted"] };
  const { items } = await answer(api.GET("/api/v1/audit", { params: { query }, signal }));
  const requests = items.filter((entry) => entry.options.batch && isAction(entry.action));
  return [...Map.groupBy(requests, (entry) => String(entry.options.batch))].map(([batch, entries]) => ({
    ...(entries[0] as AuditEntry),
    batch,
    nodes: entries.flatMap((entry) => entry.node ?? []),
  }));
}
