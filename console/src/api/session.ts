// The token lasts as long as its tab. It is sent only as a header, so no other site's page can make use of it.
import { effect, signal } from "@preact/signals";
import { replace } from "../router";
import { ApiError, answer, api, messageOf, rejection, token } from "./client";
import type { Caller } from "./types";

const KEY = `nodemend.token ${new URL(".", location.href).pathname}`; // a proxy may serve several installations
const LINK = /^#(nodemend-link-[\w-]+)$/;
const RETRY_MS = 2000;

/** Undefined until the API has said. */
export const caller = signal<Caller | null | undefined>(undefined);
export const signInProblem = signal("");

const otherTabs = new BroadcastChannel(KEY);
let retry = 0;

function keep(given: string): void {
  token.value = given;
  if (given) {
    sessionStorage.setItem(KEY, given);
  } else {
    sessionStorage.removeItem(KEY);
  }
}

function forget(why: string): void {
  keep("");
  caller.value = null;
  signInProblem.value = why;
}

/** A refused token has signed the user out by the time that this ends. Any other failure is tried again. */
export async function identify(): Promise<void> {
  const sentWith = token.value;
  clearTimeout(retry);
  try {
    const found = await answer(api.GET("/api/v1/me"));
    if (sentWith === token.value) {
      caller.value = found;
      signInProblem.value = "";
    }
  } catch (error) {
    if (error instanceof ApiError && error.code !== "unauthenticated" && !caller.value) {
      signInProblem.value = error.message;
      retry = setTimeout(identify, RETRY_MS);
    }
  }
}

export async function signIn(typed: string): Promise<void> {
  const given = typed.replace(/^\s*Bearer\s/i, "").replace(/\s/g, ""); // a terminal wraps a long token
  if (!/^[!-~]+$/.test(given)) {
    signInProblem.value = "that is no token: a token has only ASCII letters, digits and punctuation";
    return;
  }
  keep(given);
  await identify();
}

export async function signOut(): Promise<void> {
  otherTabs.postMessage({ ended: token.value });
  const ending = api.POST("/api/v1/sign-out", { headers: { Authorization: `Bearer ${token.value}` } });
  forget("");
  await ending.catch(() => {});
}

async function followLink(): Promise<boolean> {
  const code = location.hash.match(LINK)?.[1];
  if (!code) {
    return false;
  }
  replace("#/");
  try {
    const asked = api.POST("/api/v1/sign-in", { headers: { Authorization: `Bearer ${code}` } });
    const session = await answer(asked, { ownBearer: true });
    caller.value = undefined;
    await signIn(session.token ?? "");
  } catch (error) {
    await identify(); // a tab that is signed in stays so
    signInProblem.value = caller.value ? "" : messageOf(error);
  }
  return true;
}

/** By the link in the URL, this tab's token, a proxy's bearer, or another tab's token. */
export async function resume(): Promise<void> {
  effect(() => {
    if (rejection.value) {
      forget(token.peek() || caller.peek() ? rejection.value.message : "");
    }
  });
  otherTabs.onmessage = ({ data }) => {
    if (data.wanted && caller.value && token.value) {
      otherTabs.postMessage({ offered: token.value });
    } else if (data.offered && caller.value === null && !token.value && !signInProblem.value) {
      signIn(data.offered);
    } else if (data.ended && data.ended === token.value) {
      forget("");
    }
  };
  addEventListener("popstate", followLink);
  token.value = sessionStorage.getItem(KEY) ?? "";
  if (!(await followLink())) {
    await identify();
    otherTabs.postMessage({ wanted: caller.value === null });
  }
}

/** Why the caller may not use this verb, if they may not. A verb for the whole fleet has no pools. */
export function lacks(verb: string, pools?: readonly string[]): string | null {
  const verbs = caller.value?.verbs ?? {};
  if (verbs["*"]?.includes(verb)) {
    return null;
  }
  const missing = pools?.filter((pool) => !verbs[pool]?.includes(verb));
  if (missing?.length === 0) {
    return null;
  }
  return `You lack the verb \`${verb}\` on ${missing ? `the pool ${missing.join(", ")}` : "the whole fleet"}`;
}
