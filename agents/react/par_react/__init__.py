"""A ReAct agent that investigates and changes a copy of a project."""
