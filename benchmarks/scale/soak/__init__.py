"""Steady traffic through upgrades and kills, to show that nothing is lost and nothing grows."""
