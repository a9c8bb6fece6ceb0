"""The SDK is slow over data and metadata, so over HTTP it must never see any."""

import json

import pytest
from google.protobuf.json_format import MessageToDict

from par_supervisor.bodies.stand_ins import StandIns
from par_supervisor.features.protocols.a2a.replies import part_over_http
from par_supervisor.features.protocols.a2a.requests import lighten_json
from par_wire.errors import AgentError

DATA = {"rows": [{"n": n} for n in range(1000)]}
WRAPPED = {"kind": "data", "data": {"value": DATA["rows"]}, "metadata": {"data_part_compat": True}}


@pytest.mark.parametrize(
    "request_body",
    [
        {"message": {"parts": [{"data": DATA}]}},
        {"params": {"message": {"parts": [{"data": DATA}]}}},
        {"params": {"message": {"parts": [WRAPPED]}}},
        {"message": {"content": [{"data": {"data": DATA}}]}},
        {"metadata": DATA, "message": {"metadata": DATA, "parts": [{"metadata": DATA}]}},
        {"params": {"id": "task", "metadata": DATA}},
    ],
)
def test_a_requests_data_is_kept_from_the_sdk(request_body):
    assert len(lighten_json(json.dumps(request_body).encode())[0]) < 300


def test_the_wrapper_around_a_list_in_version_0_3_stays_for_the_sdk_to_open():
    part = WRAPPED | {"data": {"data": WRAPPED["data"]}}
    light, _ = lighten_json(json.dumps({"message": {"content": [part]}}).encode())
    assert len(light) < 300
    assert list(json.loads(light)["message"]["content"][0]["data"]["data"]) == ["value"]


@pytest.mark.parametrize("value", [DATA, DATA["rows"]])
async def test_a_replys_data_is_kept_from_the_sdk(value):
    stand_ins = StandIns()
    part = await part_over_http(json.dumps(value).encode(), False, stand_ins)
    assert part.ByteSize() < 100
    assert json.loads(b"".join(stand_ins.fill_in(json.dumps(MessageToDict(part)).encode()))) == {
        "data": value
    }


def test_text_that_looks_like_a_stand_in_stays_as_it_is():
    ours, theirs = StandIns(), json.dumps([StandIns().mark(b"1")]).encode()
    ours.mark(b"2")
    assert ours.fill_in(theirs) == [theirs]


def test_a_request_of_very_many_data_parts_is_refused():
    with pytest.raises(AgentError, match="fewer parts"):
        lighten_json(json.dumps({"message": {"parts": [{"data": "a"}] * 5000}}).encode())


@pytest.mark.parametrize("value", ["NaN", "1e999", '"\\ud800"', "[" * 400 + "]" * 400], ids=len)
def test_data_that_is_not_json_is_the_clients_fault(sup, value):
    part = f'{{"data": {{"value": {value}}}}}'
    body = f'{{"message": {{"messageId": "1", "role": "ROLE_USER", "parts": [{part}]}}}}'
    headers = {"a2a-version": "1.0"}
    reply = sup.http.post("/agents/kit/a2a/message:send", content=body, headers=headers)
    assert (reply.status_code, "can't be read" in reply.text) == (400, True)
