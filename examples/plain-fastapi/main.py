"""An ordinary FastAPI project, with nothing of PAR's in it, to try `apkg adopt` on."""

from fastapi import FastAPI

app = FastAPI()


@app.get("/words")
def count_words(text: str) -> dict[str, int]:
    return {"words": len(text.split())}
