"""Agents' dependencies, installed with uv beside the runtime's own libraries."""
