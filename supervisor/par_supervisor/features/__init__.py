"""What the supervisor does beyond direct calls. Each feature has an `attach` function."""
