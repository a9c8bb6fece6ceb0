"""Deploys the packages that `--packages` and `--bundled` name."""
