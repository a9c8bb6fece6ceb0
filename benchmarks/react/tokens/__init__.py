"""The input tokens that the same fixes cost in ReAct and in mini-swe-agent."""
