# Guessed: mcp-server-time is a stdio MCP server, with a command of that name.
name: mcp-time
version: 0.1.0
mcp_server: [mcp-server-time]
