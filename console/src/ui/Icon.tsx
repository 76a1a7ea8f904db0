/** styles/icons.css has the names. An icon only ever repeats the text beside it. */
export function Icon({ name }: { name: string }) {
  return <span class={`icon icon-${name}`} aria-hidden="true" />;
}
