"""Exports as MCP tools."""
