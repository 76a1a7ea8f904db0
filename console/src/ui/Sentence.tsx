import { Fragment } from "preact";

/** One of nodemend's own, whose `commands` are set as code. */
export function Sentence({ text }: { text: string }) {
  const parts = text.split(/`([a-z-][\w .:=/*-]*)`/);
  return (
    <>
      {parts.map((part, index) =>
        index % 2 ? <code key={index}>{part}</code> : <Fragment key={index}>{part}</Fragment>,
      )}
    </>
  );
}
