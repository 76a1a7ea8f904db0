/** Left and right go from node to node, up and down by rows, Page Up and Page Down by groups. */
export function moveFocus(event: KeyboardEvent): void {
  const pool = event.currentTarget as HTMLElement;
  const cells = [...pool.querySelectorAll<HTMLElement>(".group:not([hidden]) .cell:not(.faded)")];
  const from = event.target as HTMLElement;
  const index = cells.indexOf(from);
  const [before, after] = [cells.slice(0, index).reverse(), cells.slice(index + 1)];
  const inAnotherGroup = (cell: HTMLElement) => cell.parentElement !== from.parentElement;
  const inAnotherRow = (cell: HTMLElement) => inAnotherGroup(cell) || cell.offsetLeft === from.offsetLeft;
  const moves: Record<string, () => HTMLElement | undefined> = {
    ArrowLeft: () => before[0],
    ArrowRight: () => after[0],
    ArrowUp: () => before.find(inAnotherRow),
    ArrowDown: () => after.find(inAnotherRow),
    PageUp: () => before.find(inAnotherGroup),
    PageDown: () => after.find(inAnotherGroup),
    Home: () => cells[0],
    End: () => cells.at(-1),
  };
  const move = moves[event.key];
  if (move && !event.altKey && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    (index < 0 && event.key !== "End" ? cells[0] : move())?.focus();
  }
}
