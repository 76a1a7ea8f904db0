// What the stream does not carry, and so is asked for every few seconds.
import { signal } from "@preact/signals";
import { answer, api } from "./client";
import { useQuery } from "./query";
import { identify } from "./session";
import type { About, Engine } from "./types";

export const about = signal<About | null>(null);
/** Null while it is not known. */
export const engine = signal<Engine | null>(null);

export function useInstallation(): void {
  useQuery(
    "installation",
    async (signal) => {
      try {
        [about.value, engine.value] = await Promise.all([
          answer(api.GET("/api/v1/about", { signal })),
          answer(api.GET("/api/v1/engine", { signal })),
        ]);
      } catch (error) {
        engine.value = null;
        throw error;
      }
    },
    { everySeconds: 3, on: () => false },
  );
  useQuery("verbs", identify, { everySeconds: 20, on: () => false });
}
