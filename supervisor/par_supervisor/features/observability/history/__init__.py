"""What each agent and the fleet did over time, kept in the store."""
