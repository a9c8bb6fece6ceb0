import grpc
import pytest
from a2a.client import A2AClientError
from a2a.client.card_resolver import parse_agent_card
from a2a.compat.v0_3.types import AgentCard as OldAgentCard
from a2a.types import CancelTaskRequest, GetTaskRequest, ListTasksRequest, a2a_pb2_grpc
from a2a.utils import errors
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import MessageToDict

from tests.supervisor.features.protocols.kit import (
    MAX_BODY,
    a2a_client,
    artifacts,
    bearer,
    new_gate,
    request,
)

CARD = "/agents/{}/.well-known/agent-card.json"
on_each_binding = pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON", "GRPC"])


def test_the_card_lists_public_exports_and_claims_only_what_works(sup):
    card = sup.http.get(CARD.format("kit")).json()
    validate_proto_required_fields(parse_agent_card(dict(card, securitySchemes={})))
    assert OldAgentCard.model_validate(card).url == f"{sup.url}/agents/kit/a2a"
    assert (card["name"], card["version"]) == ("kit", "1.2.0")
    assert card["capabilities"] == {"streaming": True, "pushNotifications": False}
    skills = {skill["id"]: skill for skill in card["skills"]}
    assert "secret" not in skills
    assert skills["greet"]["tags"] == ["default"]
    assert skills["greet"]["description"].startswith("Says hello.")
    assert skills["greet"]["inputModes"] == ["application/json", "text/plain"]
    assert skills["add"]["inputModes"] == ["application/json"]
    assert card["security"] == [{"bearer": []}]
    assert "securitySchemes" not in sup.http.get(CARD.format("public")).json()
    assert sup.http.get(card["documentationUrl"]).status_code == 200


@pytest.mark.parametrize("host", ["agents.test:8443", "a.test/x?", "[:::]"])
def test_without_a_public_url_the_card_has_the_name_it_was_fetched_by(sup, host):
    card = sup.http.get(CARD.format("kit"), headers={"host": host}).json()
    expected = sup.url if "/" in host else f"http://{host}"
    assert card["supportedInterfaces"][0]["url"] == f"{expected}/agents/kit/a2a"


@on_each_binding
async def test_tasks_belong_to_one_agent_and_one_caller(sup, binding):
    mine, theirs = sup.create_token(new_gate()), sup.create_token(new_gate())
    background = {"agent": "kit", "export": "add", "input": {"a": 1, "b": 1}}
    run = sup.http.post("/v1/runs", json=background, headers=bearer(mine)).json()
    async with (
        a2a_client(sup, "kit", binding, token=mine) as client,
        a2a_client(sup, "kit", binding, token=theirs) as other_caller,
        a2a_client(sup, "public", binding, token=mine) as other_agent,
    ):
        own = await client.send({}, export="whoami")
        assert artifacts(own)["result"] == [run["principal"]]
        strangers = [await other_caller.send("x"), await other_agent.send("x")]
        listed = await client.list_tasks(ListTasksRequest())
        assert ([task.id for task in listed.tasks], listed.total_size) == ([own.id], 1)
        for task_id in (run["id"], *(task.id for task in strangers)):
            with pytest.raises(errors.TaskNotFoundError):
                await client.get_task(GetTaskRequest(id=task_id))
            with pytest.raises(errors.TaskNotFoundError):
                await client.cancel_task(CancelTaskRequest(id=task_id))


@on_each_binding
async def test_a_token_is_needed_and_its_scope_holds(sup, binding):
    scoped = sup.create_token(new_gate(), ["word-count"])
    for token, words in ((None, "401|UNAUTHENTICATED"), (scoped, "403|PERMISSION_DENIED")):
        async with a2a_client(sup, "kit", binding, token=token) as client:
            with pytest.raises(A2AClientError, match=words):
                await client.send("Ada")
    assert sup.http.get(CARD.format("kit"), headers=bearer(scoped)).status_code == 403


async def test_anonymous_callers_cannot_list_each_others_tasks(sup):
    async with a2a_client(sup, "public", token=None) as client:
        task, _ = await client.send("one"), await client.send("two")
        with pytest.raises(errors.InvalidParamsError, match="contextId"):
            await client.list_tasks(ListTasksRequest())
        listed = await client.list_tasks(ListTasksRequest(context_id=task.context_id))
    assert [found.id for found in listed.tasks] == [task.id]


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_over_http_a_tenant_cannot_name_another_agent(sup, binding):
    elsewhere = request("Ada")
    elsewhere.tenant = "kit"
    async with a2a_client(sup, "public", binding, token=None) as client:
        with pytest.raises(errors.InvalidParamsError, match="tenant"):
            await anext(client.send_message(elsewhere))


def test_grpc_needs_a_tenant_that_is_an_agent(sup):
    with grpc.insecure_channel(sup.grpc_target) as channel:
        for tenant, part, code in [
            ("", "Ada", "INVALID_ARGUMENT"),
            ("nobody", "Ada", "NOT_FOUND"),
            ("kit", "x" * MAX_BODY, "RESOURCE_EXHAUSTED"),
            ("kit", {"value": float("nan")}, "INVALID_ARGUMENT"),
        ]:
            message = request(part)
            message.tenant = tenant
            with pytest.raises(grpc.RpcError) as failure:
                a2a_pb2_grpc.A2AServiceStub(channel).SendMessage(
                    message, metadata=list(bearer(sup.token).items())
                )
            assert failure.value.code().name == code


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
def test_grpc_refuses_another_version(sup, method):
    def send(version):
        message = request("Ada", export="greet")
        message.tenant = "kit"
        metadata = [*bearer(sup.token).items(), ("a2a-version", version)]
        reply = getattr(a2a_pb2_grpc.A2AServiceStub(channel), method)(message, metadata=metadata)
        first, *_ = [reply] if method == "SendMessage" else reply
        return first

    with grpc.insecure_channel(sup.grpc_target) as channel:
        assert send("1.0").task.id and send("1.1").task.id and send("").task.id
        for version in ("99.0", "0.3", "10", "new"):
            with pytest.raises(grpc.RpcError) as failure:
                send(version)
            status = dict(failure.value.trailing_metadata())["grpc-status-details-bin"]
            assert b"VERSION_NOT_SUPPORTED" in status


@pytest.mark.parametrize("path", ["/mcp", "/agents/kit/mcp", "/agents/kit/a2a/message:send"])
def test_bodies_are_bounded(sup, path):
    for content in (b" " * (MAX_BODY + 1), iter([b" " * MAX_BODY, b" "])):
        reply = sup.http.post(path, content=content)
        assert (reply.status_code, reply.json()["error"]["code"]) == (413, "too_large")


def test_a_data_part_of_very_many_values_is_refused_with_the_way_around(sup):
    body = MessageToDict(request({}, export="echo"))
    body["message"]["parts"][0]["data"] = {"value": [0] * 200_000}
    reply = sup.http.post("/agents/kit/a2a/message:send", json=body)
    assert reply.status_code == 413
    assert "text part" in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b"[" * 300_000, b'{"message": 1}', b'{"message": {"parts": [{}]}}'],
    ids=lambda body: repr(body[:16]),
)
def test_malformed_requests_are_the_clients_fault(sup, body):
    for path, version in (("/message:send", "1.0"), ("/v1/message:send", "0.3"), ("", "1.0")):
        reply = sup.http.post(
            f"/agents/kit/a2a{path}", content=body, headers={"a2a-version": version}
        )
        if path:
            assert reply.status_code == 400, (path, reply.text)
        else:
            assert reply.json()["error"]["code"] in (-32700, -32600)
