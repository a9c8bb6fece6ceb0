// An agent's requests.

export { requestTable as requestsTab } from "../parts/request-table.js";
