import traceback

import pytest

from par_wire.models.endpoints import read_settings
from par_worker import AgentError
from tests.support.model_server import Fail, Raw, ScriptedModel

HI = [{"role": "user", "content": "Hi"}]
PROVIDER_KEYS = {"OPENAI_API_KEY": "secret-openai", "ANTHROPIC_API_KEY": "secret-anthropic"}


async def test_no_model_is_a_503_that_says_what_to_set(connect):
    model = connect({})
    assert (model.configured, model.name) == (False, "")
    with pytest.raises(AgentError, match=r"MODEL_ENDPOINTS.*MODEL_NAME") as caught:
        await model.complete(HI)
    assert (caught.value.code, caught.value.status) == ("model_not_configured", 503)


def test_a_key_alone_chooses_no_provider():
    with pytest.raises(AgentError, match="No model is configured"):
        read_settings({**PROVIDER_KEYS, "MODEL_NAME": "m"})


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", "secret-openai"),
        ("https://api.anthropic.com/v1/messages", "secret-anthropic"),
        ("http://api.openai.com/v1", ""),
        ("https://api.openai.com:8443/v1", ""),
        ("https://api.openai.com.example/v1", ""),
        ("https://models.example/api.anthropic.com/messages", ""),
    ],
)
def test_provider_keys_are_chosen_only_for_their_own_hosts(url, key):
    settings = read_settings({**PROVIDER_KEYS, "MODEL_ENDPOINTS": url, "MODEL_NAME": "m"})
    assert settings.endpoints[0].key == key
    assert "secret" not in repr(settings)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MODEL_ENDPOINTS", "localhost:11434"),
        ("MODEL_ENDPOINTS", "http://localhost:port/v1"),
        ("MODEL_ENDPOINTS", "http://me:secret@localhost/v1"),
        ("MODEL_ENDPOINTS", ","),
        ("MODEL_NAME", "a,b"),
        ("MODEL_API_KEYS", "secret,secret"),
        ("MODEL_API_KEYS", "secret\nmore"),
        ("MODEL_PRICES", "m=3"),
        ("MODEL_PRICES", "m=nan/1"),
        ("MODEL_RETRIES", "-1"),
        ("MODEL_TIMEOUT", "soon"),
    ],
)
def test_a_bad_setting_is_named_without_its_secret(name, value):
    with pytest.raises(AgentError, match=name) as caught:
        read_settings({"MODEL_ENDPOINTS": "http://localhost/v1", "MODEL_NAME": "m", name: value})
    assert "secret" not in caught.value.message


async def test_a_local_server_gets_no_credential(connect, server, either_env):
    ambient = {**PROVIDER_KEYS, "ANTHROPIC_AUTH_TOKEN": "secret", "OPENAI_ORG_ID": "secret"}
    server.script("ok")
    await connect({**either_env, **ambient}).complete(HI)
    headers = server.requests[0].headers
    assert "secret" not in str(headers) and not {"authorization", "x-api-key"} & set(headers)


async def test_a_redirect_is_not_followed(connect, server, either_env):
    with ScriptedModel("ok") as elsewhere:
        server.script(Raw("", status=307, headers={"Location": elsewhere.anthropic_url}))
        with pytest.raises(AgentError, match="HTTP 307"):
            await connect({**either_env, "MODEL_API_KEYS": "secret"}).complete(HI)
        assert elsewhere.requests == []


@pytest.mark.parametrize("answer", [Fail(401, "Wrong key: secret-1***"), Fail(403, "secret-123?")])
async def test_an_echoed_key_reaches_no_error_or_log(connect, server, either_env, answer, caplog):
    server.script(answer)
    variables = {**either_env, "MODEL_API_KEYS": "secret-123"}
    with pytest.raises(AgentError, match=f"HTTP {answer.status}") as caught:
        await connect(variables).complete(HI)
    assert caplog.text
    assert "secret" not in "".join(traceback.format_exception(caught.value)) + caplog.text
