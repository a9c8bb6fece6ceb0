"""A worker's HTTP and gRPC servers."""
