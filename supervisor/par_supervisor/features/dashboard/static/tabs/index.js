// The tabs of an agent's page, at `#/agents/NAME/KEY`.

import { chatTab } from "./chat.js";
import { historyTab } from "./history.js";
import { requestsTab } from "./requests.js";
import { settingsTab } from "./settings.js";
import { summaryTab } from "./summary.js";

// `make(name, context)` gives {node, update}, and each poll calls `update` with the agent's whole status.
// A tab with `offered(agent)` is listed only where that holds.
export const TABS = [
  { key: "", label: "Summary", make: summaryTab },
  { key: "chat", label: "Chat", make: chatTab, offered: (agent) => agent.chat },
  { key: "history", label: "History", make: historyTab },
  { key: "requests", label: "Requests", make: requestsTab },
  { key: "settings", label: "Settings", make: settingsTab, forAdmins: true },
];
