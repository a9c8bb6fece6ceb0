"""Every agent as an A2A agent: exports are its skills, and runs its tasks."""
