/**
 * The page of `nodeward ui`. It judges nothing and holds no fleet: cli/ui/ sends it views, as proto/page.ts declares them.
 *
 * Begin here, with the addresses of the screens. `live.ts` subscribes to views, `screens/` has a file for each screen, and
 * `parts/` what they share.
 */

import type { ReactNode } from "react";
import { createRoot } from "react-dom/client";
import { Route, Router, Switch } from "wouter";
import { base } from "./live.ts";
import { Actions } from "./parts/actions.tsx";
import { Empty, Screen } from "./parts/frame.tsx";
import { Shell } from "./parts/shell.tsx";
import { Backups } from "./screens/backups.tsx";
import { Claim, Claims } from "./screens/claims.tsx";
import { Maintenance } from "./screens/maintenance.tsx";
import { Node, Nodes } from "./screens/nodes.tsx";
import { Overview } from "./screens/overview.tsx";
import { Problems, WhyScreen } from "./screens/problems.tsx";
import { Rollout, Rollouts } from "./screens/rollouts.tsx";
import { Search } from "./screens/search.tsx";
import { Work, Works } from "./screens/works.tsx";

function Screens(): ReactNode {
  return (
    <Switch>
      <Route path="/" component={Overview} />
      <Route path="/problems" component={Problems} />
      <Route path="/nodes" component={Nodes} />
      <Route path="/nodes/:name">{({ name }) => <Node key={name} name={name} />}</Route>
      <Route path="/claims" component={Claims} />
      <Route path="/claims/*">{({ "*": name }) => <Claim key={name} name={name} />}</Route>
      <Route path="/backups" component={Backups} />
      <Route path="/maintenance" component={Maintenance} />
      <Route path="/rollouts" component={Rollouts} />
      <Route path="/rollouts/:name">{({ name }) => <Rollout key={name} name={name} />}</Route>
      <Route path="/works" component={Works} />
      <Route path="/works/*">{({ "*": name }) => <Work key={name} name={name} />}</Route>
      <Route path="/why/*">{({ "*": object }) => <WhyScreen key={object} object={object} />}</Route>
      <Route path="/search" component={Search} />
      <Route>
        <Screen title="Not found">
          <Empty>There is no screen at this address. Choose one from the menu, or search.</Empty>
        </Screen>
      </Route>
    </Switch>
  );
}

createRoot(document.body.appendChild(document.createElement("div"))).render(
  <Router base={base}>
    <Actions>
      <Shell>
        <Screens />
      </Shell>
    </Actions>
  </Router>,
);
