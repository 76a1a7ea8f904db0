import type { ComponentChildren, InputHTMLAttributes } from "preact";
import { useId } from "preact/hooks";
import { about } from "../api/installation";
import { hrefWith, parameter, replace } from "../router";

type Labelled = { label: ComponentChildren; hint?: ComponentChildren; value: string; onValue: (value: string) => void };
type Extra = Pick<InputHTMLAttributes, "placeholder" | "required" | "maxLength" | "autoFocus"> & { secret?: boolean };

function Field(props: Pick<Labelled, "label" | "hint"> & { children: (links: object) => ComponentChildren }) {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{props.label}</label>
      {props.children({ id, "aria-describedby": props.hint ? `${id}-hint` : undefined })}
      {props.hint && <small id={`${id}-hint`}>{props.hint}</small>}
    </div>
  );
}

export function Input({ label, hint, value, onValue, secret, ...extra }: Labelled & Extra) {
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: false } as const;
  return (
    <Field label={label} hint={hint}>
      {(links) => (
        <input
          {...links}
          {...plain}
          {...extra}
          type="text"
          class={secret ? "secret" : undefined} // a password field would have the browser offer to store the token
          value={value}
          onInput={(event) => onValue(event.currentTarget.value)}
        />
      )}
    </Field>
  );
}

export function Select({ label, hint, value, onValue, options }: Labelled & { options: [string, string][] }) {
  const isListed = options.some(([option]) => option === value);
  return (
    <Field label={label} hint={hint}>
      {(links) => (
        <select {...links} value={value} onChange={(event) => onValue(event.currentTarget.value)}>
          {(isListed ? options : [...options, [value, value]]).map(([option, text]) => (
            <option key={option} value={option}>
              {text}
            </option>
          ))}
        </select>
      )}
    </Field>
  );
}

/** A field's props, for a value that lives in the URL. `alsoCleared` are parameters that it outdates. */
export function inUrl(name: string, ...alsoCleared: string[]) {
  const cleared = Object.fromEntries(alsoCleared.map((other) => [other, null]));
  return { value: parameter(name), onValue: (value: string) => replace(hrefWith({ ...cleared, [name]: value })) };
}

export function PoolSelect(props: Pick<Labelled, "value" | "onValue">) {
  const pools = (about.value?.pools ?? []).map((pool): [string, string] => [pool, pool]);
  return <Select label="Pool" options={[["", "All pools"], ...pools]} {...props} />;
}
