"""The management API, and the routes that describe agents."""
