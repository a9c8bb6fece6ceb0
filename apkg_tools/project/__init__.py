"""The files of a Python project: pyproject.toml, its lock, and the Python that it asks for."""
