import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { ShowMore } from "./ShowMore";

export type Column<T> = [heading: string, cell: (row: T) => ComponentChildren, kind?: "number" | "text"];
type Props<T> = { name: string; columns: Column<T>[]; rows: readonly T[]; keyOf?: (row: T) => string; first?: number };

/** Of thousands of rows it draws the first, and more on request. */
export function Table<T>({ name, columns, rows, keyOf, first = 100 }: Props<T>) {
  const [shown, setShown] = useState(first);
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: on a phone it scrolls, which a keyboard must be able to do */}
      <section class="table" tabIndex={0} aria-label={`Table of ${name}`}>
        <table>
          <thead>
            <tr>
              {columns.map(([heading, , kind]) => (
                <th key={heading} scope="col" class={kind}>
                  {heading}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.slice(0, shown).map((row, index) => (
              <tr key={keyOf?.(row) ?? index}>
                {columns.map(([heading, cell, kind]) => (
                  <td key={heading} class={kind} data-heading={heading}>
                    {cell(row)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </section>
      <ShowMore left={rows.length - shown} onClick={() => setShown(shown + 200)} />
    </>
  );
}
