"""Analyses a failure, proposes fixes, judges them, and remembers those that worked."""
