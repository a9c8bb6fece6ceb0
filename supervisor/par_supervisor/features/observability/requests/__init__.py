"""Recent requests, and all that happened in one of them."""
