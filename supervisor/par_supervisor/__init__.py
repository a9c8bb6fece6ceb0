"""The supervisor: it stores packages, runs their workers and owns the public ports."""
