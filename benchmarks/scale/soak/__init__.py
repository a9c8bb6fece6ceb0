"""Steady traffic through upgrades, reloads and kills: nothing may be lost, and nothing grow."""
