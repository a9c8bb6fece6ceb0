"""A2A and MCP, which end in the supervisor."""
