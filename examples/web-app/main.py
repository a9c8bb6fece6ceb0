from fastapi import FastAPI, WebSocket
from slugify import slugify

app = FastAPI(title="Slugs")


def slug(title: str) -> str:
    """Turns a title into a part of a URL."""
    return str(slugify(title))


@app.get("/slugs/{title}")
def read_slug(title: str) -> dict[str, str]:
    return {"slug": slug(title)}


@app.websocket("/live")
async def live(socket: WebSocket) -> None:
    await socket.accept()
    async for title in socket.iter_text():
        await socket.send_text(slug(title))
