"""A stateful, sandboxed Python interpreter, served as a PAR agent."""
