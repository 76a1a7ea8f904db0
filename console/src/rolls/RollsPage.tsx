import { answer, api } from "../api/client";
import { useQuery } from "../api/query";
import { shortName, some } from "../format";
import { rollHref } from "../router";
import { Card, PageHead } from "../ui/layout";
import { Empty, Loaded } from "../ui/Notice";
import { Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { Progress } from "./Progress";
import { recentRolls } from "./requests";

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
      <Recent />
    </>
  );
}

function Recent() {
  const query = useQuery("recent", recentRolls, { everySeconds: 15 });
  return (
    <Card title="Asked for lately">
      <Loaded query={query} what="the audit">
        {(rolls) =>
          rolls.length ? (
            <Table
              name="recent rolls"
              rows={rolls}
              first={10}
              keyOf={(roll) => roll.batch}
              columns={[
                ["Batch", (roll) => <a href={rollHref(roll.batch)}>{roll.batch}</a>],
                ["Asked at", (roll) => <Time at={roll.at} />],
                ["Asked by", (roll) => shortName(roll.user)],
                ["Action", (roll) => roll.action],
                ["Reason", (roll) => roll.reason, "text"],
              ]}
            />
          ) : (
            <Empty title="None this week">A roll stays here after it has ended.</Empty>
          )
        }
      </Loaded>
    </Card>
  );
}
