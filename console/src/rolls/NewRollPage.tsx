import { ACTIONS } from "../api/types";
import { capital } from "../format";
import { hrefWith, parameter, replace } from "../router";
import { Input, inUrl, PoolSelect, Select } from "../ui/fields";
import { Card, PageHead } from "../ui/layout";
import { Empty } from "../ui/Notice";
import { EFFECTS } from "./effects";
import { Plan } from "./Plan";

export function NewRollPage() {
  const field = (name: string) => inUrl(name, "plan");
  const action = parameter("action") || "reboot";
  return (
    <>
      <PageHead title="Plan a roll" />
      <div class="planner">
        <Card title="What to do">
          <form
            onSubmit={(event) => {
              event.preventDefault();
              replace(hrefWith({ plan: String(Number(parameter("plan")) + 1) }));
            }}
          >
            <Select
              label="Action"
              hint={EFFECTS[action]}
              options={ACTIONS.map((one) => [one, capital(one)])}
              {...field("action")}
              value={action}
            />
            <PoolSelect {...field("pool")} />
            <Input
              label="Selector"
              hint="As in kubectl, such as rack=r07. Empty takes the whole pool."
              {...field("selector")}
            />
            <div class="pair">
              <Input label="At a time" hint="Such as 4 or 10%." {...field("max_concurrent")} />
              <Input label="Canaries" hint="They must succeed first." {...field("canary")} />
            </div>
            <div class="pair">
              <Input label="Wait for idle nodes" hint="For up to, such as 3d." {...field("when_idle")} />
              <Input label="Kernel afterwards" hint="Such as 6.8.*" {...field("kernel")} />
            </div>
            <Select
              label="Windows"
              options={[
                ["", "Start at any time"],
                ["yes", "Start only in a window"],
              ]}
              {...field("in_window")}
            />
            <button type="submit" class="primary">
              Show the plan
            </button>
          </form>
        </Card>
        <div>
          {parameter("plan") ? (
            <Plan />
          ) : (
            <Empty title="No plan yet">
              Choose the nodes, then show the plan. It has their order and the gangs that would be interrupted, and
              starts nothing.
            </Empty>
          )}
        </div>
      </div>
    </>
  );
}
