import { engine } from "../api/installation";
import { fleet } from "../api/live";
import type { Fleet, Node } from "../api/types";
import { count, number, percent } from "../format";
import { Bar, Tile } from "../ui/layout";
import { Time } from "../ui/Time";

export function Limits({ nodes }: { nodes: readonly Node[] }) {
  const managed = nodes.filter((node) => node.managed);
  const serving = managed.filter((node) => node.ready === "True" && !node.cordoned).length;
  const share = managed.length ? Math.floor((1000 * serving) / managed.length) / 1000 : null;
  return (
    <dl class="tiles limits">
      <Tile
        name="Schedulable"
        value={percent(share, 1)}
        note={`${number(serving)} of ${number(managed.length)} managed`}
      >
        <Bar parts={[["ok", serving]]} of={managed.length} />
      </Tile>
      {fleet.value ? (
        <OfTheFleet fleet={fleet.value} />
      ) : (
        <Tile name="Budget" value="Unknown" note="No controller has led yet" />
      )}
      <Health />
    </dl>
  );
}

function OfTheFleet({ fleet }: { fleet: Fleet }) {
  const used = Object.keys(fleet.places).length + (fleet.other_places ?? 0);
  const isFull = used >= fleet.max_concurrent;
  const beside = Object.entries({ parked: fleet.parked, quarantined: fleet.quarantined })
    .filter(([, nodes]) => nodes)
    .map(([how, nodes]) => `${nodes} ${how}`);
  return (
    <>
      <Tile
        name="Budget"
        value={`${number(used)} of ${number(fleet.max_concurrent)}`}
        look={isFull ? "held" : undefined}
        note={[isFull ? "Full" : "Places in use", ...beside].join(" · ")}
      >
        <Bar parts={[[isFull ? "held" : "running", used]]} of={fleet.max_concurrent} />
      </Tile>
      <Tile
        name="Breaker"
        value={fleet.breaker_open ? "Open" : "Closed"}
        look={fleet.breaker_open ? "failed" : undefined}
        note={`${number(fleet.unhealthy)} unhealthy, ${number(fleet.max_unhealthy)} allowed`}
      >
        <Bar parts={[["failed", fleet.unhealthy]]} of={fleet.max_unhealthy} />
      </Tile>
      <Tile
        name="Pause"
        value={fleet.paused ? "Paused" : "Not paused"}
        look={fleet.paused ? "held" : undefined}
        note={fleet.paused ? "No run starts" : "Runs may start"}
      />
      <Tile
        name="Window"
        value={fleet.window_opens ? "Closed" : "Open"}
        note={
          fleet.window_opens ? (
            <>
              Opens <Time at={fleet.window_opens} />
            </>
          ) : (
            "Automatic drains may start"
          )
        }
      />
    </>
  );
}

function Health() {
  if (!engine.value) {
    return <Tile name="Engine" value="Unknown" note="The API has not said" />;
  }
  const { controller, workers } = engine.value;
  const note = `${controller ? "A controller leads" : "No controller"} · ${count(workers.length, "worker")}`;
  const isUp = controller && workers.length > 0;
  return <Tile name="Engine" value={isUp ? "Healthy" : "Down"} look={isUp ? undefined : "failed"} note={note} />;
}
