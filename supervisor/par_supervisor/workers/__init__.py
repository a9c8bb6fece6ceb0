"""One worker: starting its process, controlling it, and sending it calls."""
