"""The chat completions API of OpenAI. Each agent with `chat` is a model of its own name."""
