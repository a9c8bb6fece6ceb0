"""Loads an agent's code, and runs its exports."""
