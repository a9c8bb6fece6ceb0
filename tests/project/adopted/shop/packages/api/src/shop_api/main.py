import sys
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from pydantic import BaseModel
from shop_prices import total

app = FastAPI(version=version("shop-api"))


class Order(BaseModel):
    cents: int
    count: int


@app.post("/quote")
def quote(order: Order):
    currency = Path("currency.txt").read_text().strip()
    return {"total": total(order.cents, order.count), "currency": currency}


@app.get("/versions")
def versions():
    names = ("fastapi", "starlette", "pydantic", "uvicorn")
    return {"python": sys.version_info[:2], **{name: version(name) for name in names}}
