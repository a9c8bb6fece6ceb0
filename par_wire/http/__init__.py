"""HTTP plumbing that the worker and the supervisor's gateway share."""
