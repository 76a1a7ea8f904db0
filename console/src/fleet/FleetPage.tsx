import { connection, inventory } from "../api/live";
import { count } from "../format";
import { PageHead } from "../ui/layout";
import { Failure, Loading } from "../ui/Notice";
import { Attention } from "./Attention";
import { Limits } from "./Limits";
import { Nodes } from "./Nodes";
import { Pause } from "./Pause";

export function FleetPage() {
  const known = inventory.value;
  const { error } = connection.value;
  if (!known) {
    return (
      <>
        <PageHead title="Fleet" />
        {error ? <Failure what="the fleet" error={error} /> : <Loading what="the fleet" />}
      </>
    );
  }
  const gpus = known.nodes.reduce((sum, node) => sum + node.gpus, 0);
  return (
    <>
      <PageHead title="Fleet" aside={<Pause />}>
        <span class="muted">
          {count(known.nodes.length, "node")}
          {gpus > 0 && ` · ${count(gpus, "GPU")}`}
        </span>
      </PageHead>
      <div class="overview">
        <Attention nodes={known.nodes} />
        <Limits nodes={known.nodes} />
      </div>
      <Nodes nodes={known.nodes} label={known.label} />
    </>
  );
}
