"""Moves a running PAR to the code that is now installed. See "A reload" in docs/architecture.md."""
