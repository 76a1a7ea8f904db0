import { useState } from "preact/hooks";
import { messageOf } from "../api/client";
import { Icon } from "./Icon";

/** A plain link would carry no bearer. */
export function Export({ name, read, text = "CSV" }: { name: string; read: () => Promise<Blob>; text?: string }) {
  const [failure, setFailure] = useState("");
  const [busy, setBusy] = useState(false);

  async function save() {
    setBusy(true);
    setFailure("");
    try {
      const link = document.createElement("a");
      link.href = URL.createObjectURL(await read());
      link.download = `nodemend-${name}.csv`;
      link.click();
      URL.revokeObjectURL(link.href);
    } catch (error) {
      setFailure(`Not exported: ${messageOf(error)}. Try again, or a shorter period.`);
    }
    setBusy(false);
  }

  return (
    <>
      {failure && <small role="alert">{failure}</small>}
      <button type="button" class="quiet" aria-label={`Export ${name} as CSV`} onClick={() => busy || save()}>
        <Icon name={busy ? "spinner" : "download"} />
        {text}
      </button>
    </>
  );
}
