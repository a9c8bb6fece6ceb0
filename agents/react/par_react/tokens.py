"""A guess at token counts that needs no tokenizer, since the model may be any model."""

# On the low side for code, so that budgets err towards fitting.
CHARACTERS_PER_TOKEN = 3.5


def estimate_tokens(text: str) -> int:
    return int(len(text.encode()) / CHARACTERS_PER_TOKEN) + 1
