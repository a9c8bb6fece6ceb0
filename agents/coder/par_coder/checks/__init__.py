"""The checks. Each inspects files and returns findings, ignoring what the model claims."""
