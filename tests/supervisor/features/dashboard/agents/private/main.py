import os

from fastapi import FastAPI, Request, Response, WebSocket

app = FastAPI()


@app.get("/")
def page() -> Response:
    return Response("<title>private</title>", media_type="text/html")


@app.api_route("/seen", methods=["GET", "POST"])
def seen(request: Request) -> dict:
    return {"pid": os.getpid(), "cookie": request.headers.get("cookie")}


@app.websocket("/socket")
async def socket(connection: WebSocket) -> None:
    await connection.accept()
    async for text in connection.iter_text():
        await connection.send_text(text)
