import {
  Archive,
  Boxes,
  Database,
  HardDrive,
  LayoutDashboard,
  Rocket,
  Search,
  Server,
  SunMoon,
  TriangleAlert,
  Unplug,
  Wrench,
} from "lucide-react";
import { Component, type ReactNode, useEffect, useRef, useState } from "react";
import { Link, useLocation } from "wouter";
import { dateAndTime } from "../format.ts";
import { useLostAt, useSession } from "../live.ts";
import { Gaps } from "./frame.tsx";
import { Badge } from "./marks.tsx";

const menu = [
  ["/", "Overview", LayoutDashboard],
  ["/problems", "Problems", TriangleAlert],
  ["/nodes", "Nodes", Server],
  ["/claims", "Claims", Database],
  ["/backups", "Backups", Archive],
  ["/maintenance", "Maintenance", Wrench],
  ["/rollouts", "Rollouts", Rocket],
  ["/works", "Works", Boxes],
] as const;

function Menu(): ReactNode {
  const [path] = useLocation();
  const { errors = 0, warnings = 0 } = useSession() ?? {};
  return (
    <nav aria-label="Screens">
      {menu.map(([href, name, Icon]) => (
        <Link key={href} href={href} aria-current={`/${path.split("/")[1]}` === href ? "page" : undefined}>
          <Icon className="icon" />
          {name}
          {href === "/problems" && errors + warnings > 0 && (
            <span className={`tally ${errors > 0 ? "error" : "warning"}`}>{errors + warnings}</span>
          )}
        </Link>
      ))}
    </nav>
  );
}

/** The system's choice holds until this is pressed. */
function ThemeButton(): ReactNode {
  const [theme, setTheme] = useState(localStorage.getItem("theme"));
  useEffect(() => {
    if (theme) document.documentElement.dataset.theme = theme;
  }, [theme]);
  function toggle(): void {
    const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem("theme", isDark ? "light" : "dark");
    setTheme(localStorage.getItem("theme"));
  }
  return (
    <button type="button" className="quiet" aria-label="Switch between light and dark" onClick={toggle}>
      <SunMoon className="icon" />
    </button>
  );
}

function SearchBox(): ReactNode {
  const [, navigate] = useLocation();
  const box = useRef<HTMLInputElement>(null);
  useEffect(() => {
    function focus(event: KeyboardEvent): void {
      if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
      event.preventDefault();
      box.current?.focus();
    }
    addEventListener("keydown", focus);
    return () => removeEventListener("keydown", focus);
  }, []);
  return (
    <form
      role="search"
      className="search"
      action={() => navigate(`/search?q=${encodeURIComponent(box.current?.value ?? "")}`)}
    >
      <Search className="icon" />
      <input ref={box} type="search" aria-label="Search everything" placeholder="Search claims, nodes, pods…" />
      <kbd aria-hidden>/</kbd>
    </form>
  );
}

/** One screen's failure leaves the menu working. */
class Boundary extends Component<{ children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error): { error: Error } {
    return { error };
  }

  override render(): ReactNode {
    const { error } = this.state;
    return error ? <Gaps reasons={[`this screen cannot be shown: ${error.message}`]} /> : this.props.children;
  }
}

export function Shell({ children }: { children: ReactNode }): ReactNode {
  const [path] = useLocation();
  const [session, lostAt] = [useSession(), useLostAt()];
  const gone = "nodeward ui does not answer. If it was stopped, start it again and open the address that it prints";
  const stale = lostAt ? { since: lostAt, why: gone } : session?.stale;
  const main = useRef<HTMLElement>(null);
  const shown = useRef(path);
  useEffect(() => {
    if (shown.current === path) return;
    shown.current = path;
    // As the load of a page would.
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [path]);
  return (
    <div className={stale ? "shell stale" : "shell"}>
      <aside className="side" aria-label="Menu">
        <button type="button" className="skip" onClick={() => main.current?.focus()}>
          Skip to the content
        </button>
        <Link href="/" className="brand">
          <HardDrive className="icon" />
          Nodeward
        </Link>
        <Menu />
      </aside>
      <header className="top">
        <SearchBox />
        <span className="cluster">{session?.cluster}</span>
        {session?.readOnly && <span className="chip">Read-only</span>}
        {stale ? <Badge level="warning" state="Stale" /> : session && <Badge level="ok" state="Live" />}
        <ThemeButton />
      </header>
      <main ref={main} tabIndex={-1}>
        {stale && (
          <p className="banner" role="alert">
            <Unplug className="icon" />
            <span>
              <strong>Stale since {dateAndTime(stale.since)}.</strong> This is what was last seen, and the page keeps
              trying: {stale.why}
            </span>
          </p>
        )}
        <Boundary key={path}>{children}</Boundary>
      </main>
    </div>
  );
}
