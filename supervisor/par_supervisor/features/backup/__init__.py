"""Backups of the data folder, taken while serving, and restoring from them."""
