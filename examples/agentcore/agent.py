"""An app for Amazon Bedrock AgentCore. Nothing in it knows of PAR."""

from typing import Any

from bedrock_agentcore import BedrockAgentCoreApp

app = BedrockAgentCoreApp()


@app.entrypoint
def invoke(payload: dict[str, Any]) -> object:
    words = payload.get("prompt", "").split()
    if payload.get("stream"):
        return ({"word": word} for word in words)
    return {"words": len(words)}


if __name__ == "__main__":
    app.run()
