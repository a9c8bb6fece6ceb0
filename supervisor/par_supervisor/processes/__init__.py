"""Child processes: starting them, reading their output and collecting their exits."""
