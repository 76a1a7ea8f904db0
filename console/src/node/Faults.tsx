import type { Node } from "../api/types";
import { Card } from "../ui/layout";
import { Table } from "../ui/Table";
import { Time } from "../ui/Time";

export function Faults({ faults }: { faults: Node["faults"] }) {
  return (
    <Card title="Open faults">
      <Table
        name="open faults"
        rows={faults}
        columns={[
          ["Fault", (fault) => fault.what, "text"],
          ["Asks for", (fault) => (fault.dismissed ? "nothing: it is dismissed" : fault.action)],
          ["Rule", (fault) => fault.rule ?? "–"],
          ["Since", (fault) => <Time at={fault.since} />],
        ]}
      />
    </Card>
  );
}
