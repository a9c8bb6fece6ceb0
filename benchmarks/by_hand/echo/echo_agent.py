from pydantic import BaseModel


class Message(BaseModel):
    text: str
    count: int


async def echo(message: Message) -> Message:
    return message
