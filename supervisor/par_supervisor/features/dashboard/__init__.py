"""The dashboard: static files that use the management API like any other client."""
