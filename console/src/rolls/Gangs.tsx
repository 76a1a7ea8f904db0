import type { Gang } from "../api/types";
import { type Column, Table } from "../ui/Table";

const COLUMNS: Column<Gang>[] = [
  ["Gang", (gang) => gang.name],
  ["Kind", (gang) => gang.kind],
  ["Nodes", (gang) => gang.nodes, "number"],
  ["GPUs", (gang) => gang.gpus, "number"],
];
const ROOM: Column<Gang> = ["Room elsewhere", (gang) => (gang.room ? "yes" : "no, so it waits for its nodes"), "text"];

export function Gangs({ name, gangs, withRoom }: { name: string; gangs: readonly Gang[]; withRoom?: boolean }) {
  return <Table name={name} rows={gangs} first={10} columns={withRoom ? [...COLUMNS, ROOM] : COLUMNS} />;
}
