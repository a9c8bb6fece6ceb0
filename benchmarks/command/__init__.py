"""A `command` agent beside the same program behind nginx."""
