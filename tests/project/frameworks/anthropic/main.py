import os

from anthropic import Anthropic

client = Anthropic()


def ask(question: str) -> dict[str, str]:
    messages = [{"role": "user", "content": question}]
    asked = {"model": os.environ["MODEL_NAME"], "max_tokens": 1024, "messages": messages}
    client.messages.create(**asked)
    with client.messages.stream(**asked) as stream:
        return {"answer": stream.get_final_text()}
