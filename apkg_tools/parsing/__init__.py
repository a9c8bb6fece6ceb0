"""Reads text files and YAML, and reports each problem with its line."""
