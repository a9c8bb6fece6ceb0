"""gRPC plumbing that the worker and the supervisor share."""
