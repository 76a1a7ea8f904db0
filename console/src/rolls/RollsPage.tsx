import { answer, api } from "../api/client";
import { useQuery } from "../api/query";
import { some } from "../format";
import { rollHref } from "../router";
import { Card, PageHead } from "../ui/layout";
import { Empty, Loaded } from "../ui/Notice";
import { Progress } from "./Progress";

export function RollsPage() {
  const query = useQuery("rolls", (signal) => answer(api.GET("/api/v1/rolls", { signal })), {
    everySeconds: 10,
    on: (change) => change.fleet,
  });
  return (
    <>
      <PageHead
        title="Rolls"
        aside={
          <a class="button primary" href="#/rolls/new">
            Plan a roll
          </a>
        }
      />
      <Loaded query={query} what="the rolls">
        {({ items }) => (
          <>
            {items.length === 0 && (
              <Empty title="No roll is under way">
                A roll reboots many nodes, a few at a time, and interrupts each training job once.{" "}
                <a href="#/rolls/new">Plan one</a>; nothing starts until you confirm.
              </Empty>
            )}
            {items.map((roll) => (
              <Card
                key={roll.batch}
                title={roll.batch ? `Roll ${roll.batch} of ${some(roll.pools ?? [])}` : "Runs of planned rules"}
                aside={
                  roll.batch && (
                    <a href={rollHref(roll.batch)} aria-label={`Open roll ${roll.batch}`}>
                      Open
                    </a>
                  )
                }
              >
                <Progress roll={roll} />
              </Card>
            ))}
          </>
        )}
      </Loaded>
    </>
  );
}
