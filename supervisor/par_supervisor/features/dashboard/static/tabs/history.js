// An agent's history.

export { historyView as historyTab } from "../parts/history.js";
