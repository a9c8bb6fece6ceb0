"""How PAR behaves with many agents, many streams, large inputs and a long run."""
