import { token } from "../api/client";
import { about } from "../api/installation";
import { connection } from "../api/live";
import { caller, signOut } from "../api/session";
import { shortName } from "../format";
import { isDark, theme, zone } from "../preferences";
import { route } from "../router";
import { Icon } from "../ui/Icon";

const SCREENS = [
  ["Fleet", "/", /^\/($|nodes|runs)/],
  ["Rolls", "/rolls", /^\/rolls/],
  ["Reports", "/reports", /^\/reports/],
  ["Audit", "/audit", /^\/audit/],
] as const;
const CONNECTION = { live: "Live", connecting: "Connecting", lost: "Not live" };

export function Brand() {
  return (
    <span class="brand">
      <img src="assets/logo.svg" alt="" width={24} height={24} />
      nodemend
    </span>
  );
}

export function Header() {
  const { state } = connection.value;
  const user = caller.value?.user ?? "";
  const otherTheme = isDark() ? "light" : "dark";
  return (
    <header class="top">
      {about.value?.banner && <p class="banner">{about.value.banner}</p>}
      <div class="bar-row">
        <Brand />
        <nav aria-label="Screens">
          {SCREENS.map(([name, path, pattern]) => (
            <a key={path} href={`#${path}`} aria-current={pattern.test(route.value.path) ? "page" : undefined}>
              {name}
            </a>
          ))}
        </nav>
        <span class={`connection ${state}`} role="status">
          {CONNECTION[state]}
        </span>
        <div class="tools">
          <button
            type="button"
            class="quiet"
            title="Show times in UTC, not in this browser's zone"
            aria-pressed={zone.value === "UTC"}
            onClick={() => {
              zone.value = zone.value ? "" : "UTC";
            }}
          >
            UTC
          </button>
          <button
            type="button"
            class="quiet"
            aria-label={`Use the ${otherTheme} theme`}
            onClick={() => {
              theme.value = otherTheme;
            }}
          >
            <Icon name={otherTheme} />
          </button>
          <span class="user" title={user}>
            {shortName(user)}
          </span>
          {token.value && (
            <button type="button" class="quiet" onClick={signOut}>
              Sign out
            </button>
          )}
        </div>
      </div>
    </header>
  );
}
