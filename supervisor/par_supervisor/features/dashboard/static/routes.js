// The sections of the dashboard, in the order of the navigation.

import { agentPage } from "./pages/agent.js";
import { inboxPage } from "./pages/inbox.js";
import { overviewPage } from "./pages/overview.js";
import { requestPage, requestsPage } from "./pages/requests.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";

const operates = (me) => me.admin || me.manage.length > 0;

// `#/KEY` shows `list(context)` and `#/KEY/NAME` shows `one(name, context)`. Both give a list of nodes with an h1.
// `open(me)` says whose token may use the section.
export const SECTIONS = [
  { key: "agents", label: "Agents", list: overviewPage, one: agentPage, open: operates },
  { key: "runs", label: "Runs", list: runsPage, one: runPage, open: operates },
  { key: "requests", label: "Requests", list: requestsPage, one: requestPage, open: operates },
  { key: "inbox", label: "Inbox", list: inboxPage, open: () => true },
];
