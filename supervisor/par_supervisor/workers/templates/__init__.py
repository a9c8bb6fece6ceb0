"""Templates that have an environment's libraries loaded, so that its agents start as forks."""
