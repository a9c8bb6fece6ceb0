// The sections of the dashboard, in the order of the navigation.

import { agentPage } from "./pages/agent.js";
import { auditPage } from "./pages/audit.js";
import { historyPage } from "./pages/history.js";
import { inboxPage } from "./pages/inbox.js";
import { overviewPage } from "./pages/overview.js";
import { requestPage, requestsPage } from "./pages/requests.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { supervisorPage } from "./pages/supervisor.js";
import { tokensPage } from "./pages/tokens.js";
import { usagePage } from "./pages/usage.js";

export const operates = (me) => me.admin || me.manage.length > 0;
const isAdmin = (me) => me.admin;

// `#/KEY` shows `list(context)` and `#/KEY/NAME` shows `one(name, context)`. Both give a list of nodes with an h1.
// `open(me)` says whose token may use the section, and `names` matches its names if they are not plain words.
export const SECTIONS = [
  { key: "agents", label: "Agents", list: overviewPage, one: agentPage, open: operates },
  { key: "history", label: "History", list: historyPage, open: operates },
  { key: "runs", label: "Runs", list: runsPage, one: runPage, open: operates },
  { key: "requests", label: "Requests", list: requestsPage, one: requestPage, names: /^(?!\.\.?$)[\w.:-]+$/, open: operates },
  { key: "inbox", label: "Inbox", list: inboxPage, open: () => true },
  { key: "usage", label: "Usage", list: usagePage, open: isAdmin },
  { key: "tokens", label: "Tokens", list: tokensPage, open: isAdmin },
  { key: "audit", label: "Audit", list: auditPage, open: isAdmin },
  { key: "supervisor", label: "Supervisor", list: supervisorPage, open: isAdmin },
];
