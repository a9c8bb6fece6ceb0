"""The real model, in a confined worker."""

import shutil

import pytest

from tests.support.model_server import ScriptedModel
from tests.support.supervisor import Supervisor, wait_until

FACTS = ["My dog is allergic to wheat", "I live in Oslo", "The invoice is due on Friday"]


@pytest.mark.heavy
def test_puppy_finds_dog_through_a_download_a_change_of_model_and_no_model(tmp_path):
    flags = ["--pass-env", "HF_HUB_DOWNLOAD_TIMEOUT", "--pass-env", "HF_HUB_ETAG_TIMEOUT"]
    with (
        ScriptedModel(default="Noted.") as model,
        Supervisor(tmp_path, *flags, env=model.env, bundled="chat,memory") as sup,
    ):

        def best(query):
            found = sup.result("memory", "recall", {"query": query, "top_k": 1})["memories"]
            return [each["text"] for each in found]

        def warnings():
            return [it for it in sup.status("memory")["warnings"] if "keywords alone" in it]

        def is_embedded():
            status = sup.result("memory", "status")
            assert status["reason"] is None or "still" in status["reason"], status
            return (status["method"], status["unembedded"]) == ("embeddings", 0)

        sup.configure("chat", {"settings.embedding_wait": "120"})
        sup.result("memory", "remember", {"text": FACTS[0]})
        assert "still being downloaded" in warnings()[0]
        for fact in FACTS[1:]:
            sup.result("memory", "remember", {"text": fact})
        wait_until(is_embedded, timeout=120)
        assert (best("puppy"), best("Norway"), warnings()) == ([FACTS[0]], [FACTS[1]], [])

        for fact in FACTS:
            sup.result("chat", "chat", {"message": fact, "conversation_id": "old"})
        answer = sup.result("chat", "chat", {"message": "What can my puppy eat?"})
        assert [each["message"] for each in answer["memories"]] == [FACTS[0]]

        (downloaded,) = (sup.workspace("memory") / "models").iterdir()
        shutil.move(downloaded, sup.workspace("memory") / "own")
        sup.configure("memory", {"settings.embedding_model": "./own"})
        wait_until(is_embedded, timeout=120)
        assert best("puppy") == [FACTS[0]]

        sup.configure("memory", {"settings.embedding_model": "./missing"})
        assert (best("puppy"), best("dogs")) == ([], [FACTS[0]])
        assert "needs model.onnx" in sup.cli("status", "memory").stdout
