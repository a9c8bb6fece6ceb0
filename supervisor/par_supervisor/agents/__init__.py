"""Deployed agents: their lifecycle, their workers and the routing of calls to them."""
