import { useLayoutEffect, useRef } from "preact/hooks";
import { useInstallation } from "../api/installation";
import { connection, inventory, isStale } from "../api/live";
import { caller } from "../api/session";
import { AuditPage } from "../audit/AuditPage";
import { FleetPage } from "../fleet/FleetPage";
import { useInventory } from "../fleet/grouping";
import { NodePage } from "../node/NodePage";
import { RunPage } from "../node/RunPage";
import { ReportsPage } from "../reports/ReportsPage";
import { NewRollPage } from "../rolls/NewRollPage";
import { RollPage } from "../rolls/RollPage";
import { RollsPage } from "../rolls/RollsPage";
import { route } from "../router";
import { PageHead } from "../ui/layout";
import { Empty } from "../ui/Notice";
import { Banners } from "./Banners";
import { Header } from "./Header";
import { SignIn } from "./SignIn";

const PAGES: [RegExp, (name: string) => preact.JSX.Element][] = [
  [/^\/$/, () => <FleetPage />],
  [/^\/nodes\/(\w[\w.-]*)$/, (name) => <NodePage key={name} name={name} />],
  [/^\/runs\/([\w-]+)$/, (id) => <RunPage key={id} id={id} />],
  [/^\/rolls$/, () => <RollsPage />],
  [/^\/rolls\/new$/, () => <NewRollPage />],
  [/^\/rolls\/([\w-]+)$/, (batch) => <RollPage key={batch} batch={batch} />],
  [/^\/reports$/, () => <ReportsPage />],
  [/^\/audit$/, () => <AuditPage />],
];

export function App() {
  return caller.value ? <SignedIn key={caller.value.user} /> : <SignIn />;
}

function SignedIn() {
  useInstallation();
  useInventory();
  return (
    <>
      <button type="button" class="skip" onClick={focusHeading}>
        Skip to the page
      </button>
      <Header />
      <Main />
    </>
  );
}

function Main() {
  const { path } = route.value;
  const shown = useRef(path);
  // At once: a frame later, the user may have put the focus somewhere already.
  useLayoutEffect(() => {
    if (shown.current !== path) {
      shown.current = path;
      scrollTo(0, 0);
      focusHeading();
    }
  }, [path]);
  const { error } = connection.value;
  return (
    <main>
      <Banners />
      {/* The key drops all that a page has read, once the caller may no longer read it. */}
      <div key={String(error?.code === "forbidden")} class={`page ${isStale() && inventory.value ? "stale" : ""}`}>
        {pageFor(path)}
      </div>
    </main>
  );
}

function pageFor(path: string) {
  for (const [pattern, page] of PAGES) {
    const found = path.match(pattern);
    if (found) {
      return page(found[1] ?? "");
    }
  }
  return (
    <>
      <PageHead title="No such page" />
      <Empty title="This address leads nowhere">
        Go to <a href="#/">the fleet</a>, and search from there.
      </Empty>
    </>
  );
}

function focusHeading() {
  document.querySelector("h1")?.focus({ preventScroll: true });
}
