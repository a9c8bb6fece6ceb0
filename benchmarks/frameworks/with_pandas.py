"""A small DataFrame for each call."""

import pandas as pd


async def answer(text: str) -> str:
    return str(pd.DataFrame({"text": [text]})["text"].str.upper().iloc[0])
