import { number } from "../format";

export function ShowMore({ left, onClick }: { left: number; onClick: () => void }) {
  return (
    left > 0 && (
      <button type="button" class="more" onClick={onClick}>
        Show more ({number(left)} left)
      </button>
    )
  );
}
