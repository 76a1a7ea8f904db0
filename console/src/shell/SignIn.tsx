import { useState } from "preact/hooks";
import { caller, signIn, signInProblem } from "../api/session";
import { capital } from "../format";
import { Input } from "../ui/fields";
import { PageHead } from "../ui/layout";
import { Loading, Notice } from "../ui/Notice";
import { Sentence } from "../ui/Sentence";
import { Brand } from "./Header";

export function SignIn() {
  const [typed, setTyped] = useState("");
  return (
    <main class="sign-in">
      <Brand />
      <form
        class="card"
        onSubmit={(event) => {
          event.preventDefault();
          signIn(typed);
        }}
      >
        <PageHead title="Sign in" />
        {signInProblem.value && (
          <Notice tone="error">
            <Sentence text={`${capital(signInProblem.value)}.`} />
          </Notice>
        )}
        {caller.value === undefined ? (
          <Loading what="who you are" />
        ) : (
          <>
            <Input label="Kubernetes token" value={typed} onValue={setTyped} secret required autoFocus />
            <button type="submit" class="primary">
              Sign in
            </button>
            <p>This prints a token for a service account that has a nodemend role:</p>
            <pre>kubectl create token ACCOUNT --audience nodemend</pre>
            <p>
              It is kept until you close this tab. On your own machine, <code>nodemend up</code> prints a link that
              signs you in.
            </p>
          </>
        )}
      </form>
    </main>
  );
}
