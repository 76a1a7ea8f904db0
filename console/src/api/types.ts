import type { components } from "./schema";

type Schemas = components["schemas"];

export type About = Schemas["About"];
export type AuditEntry = Schemas["AuditEntry"];
export type BatchBody = Schemas["BatchBody"];
export type Caller = Schemas["Caller"];
export type Engine = Schemas["Engine"];
export type Figures = Schemas["Figures"];
export type Fleet = Schemas["Fleet"];
export type Gang = Schemas["Gang"];
export type Gap = Schemas["Gap"];
export type Node = Schemas["Node"];
export type NodeAction = Schemas["NodeAction"];
export type Preview = Schemas["Preview"];
export type Report = Schemas["Report"];
export type Roll = Schemas["Roll"];
export type Run = Schemas["Run"];
export type Stage = Schemas["Stage"];

export const ACTIONS = ["cordon", "drain", "reboot", "terminate"] as const;
export type Action = (typeof ACTIONS)[number];

export function isAction(name: string): name is Action {
  return ACTIONS.some((action) => action === name);
}
