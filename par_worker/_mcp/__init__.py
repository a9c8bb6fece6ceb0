"""`mcp_server`: a stdio MCP server as an agent.

The SDK is not used here. Results must pass through unchanged, and importing it would add most of a
second to each wake.
"""
