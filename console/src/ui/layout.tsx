import type { ComponentChildren } from "preact";
import { useEffect, useId } from "preact/hooks";

type Titled = { title: string; aside?: ComponentChildren; children?: ComponentChildren };

export function PageHead({ title, aside, children }: Titled) {
  useEffect(() => {
    document.title = `${title} · nodemend`;
  }, [title]);
  return (
    <div class="page-head">
      <h1 tabIndex={-1}>{title}</h1>
      {children}
      <div class="aside">{aside}</div>
    </div>
  );
}

export function Card({ title, aside, children, kind = "" }: Titled & { kind?: string }) {
  const id = useId();
  return (
    <section class={`card ${kind}`} aria-labelledby={id}>
      <header>
        <h2 id={id}>{title}</h2>
        {aside && <div class="aside">{aside}</div>}
      </header>
      {children}
    </section>
  );
}

type Stat = { name: string; value: ComponentChildren; note?: ComponentChildren; look?: string };

export function Tile({ name, value, note, look, children }: Stat & { children?: ComponentChildren }) {
  return (
    <div class={`tile ${look ? `marked look-${look}` : ""}`}>
      <dt>{name}</dt>
      <dd>
        <span class="value">{value}</span>
        {children}
        {note && <span class="note">{note}</span>}
      </dd>
    </div>
  );
}

/** The text beside it says the same. */
export function Bar({ parts, of }: { parts: [look: string, amount: number][]; of: number }) {
  return (
    <span class="bar" aria-hidden="true">
      {parts.map(([look, amount]) => (
        <span key={look} class={`look-${look}`} style={{ width: `${(100 * amount) / Math.max(of, amount, 1)}%` }} />
      ))}
    </span>
  );
}

export function Facts({ rows }: { rows: [name: string, value: ComponentChildren][] }) {
  return (
    <dl class="facts">
      {rows
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
