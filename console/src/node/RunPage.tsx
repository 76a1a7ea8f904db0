import { answer, api } from "../api/client";
import { useQuery } from "../api/query";
import type { Run } from "../api/types";
import { nodeHref } from "../router";
import { PageHead } from "../ui/layout";
import { Loaded } from "../ui/Notice";
import { RunCard } from "./RunCard";

export function RunPage({ id }: { id: string }) {
  const params = { path: { id }, query: { full: true } };
  const query = useQuery<Run>(id, (signal) => answer(api.GET("/api/v1/runs/{id}", { params, signal })), {
    everySeconds: 30,
    on: (change): boolean => change.nodes.has(query.data?.node ?? ""),
  });
  const node = query.data?.node;
  return (
    <>
      <PageHead title={`Run ${id}`}>
        {node && (
          <span class="muted">
            on <a href={nodeHref(node)}>{node}</a>
          </span>
        )}
      </PageHead>
      <Loaded query={query} what="the run">
        {(run) => <RunCard run={run} title="Run" />}
      </Loaded>
    </>
  );
}
