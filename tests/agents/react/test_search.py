import asyncio
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants
import pytest

from par_react.config import Settings
from par_react.knowledge.cache import Cache
from par_react.knowledge.outlines import outline_files
from par_react.knowledge.search import SearchIndex
from par_react.knowledge.service import Knowledge
from par_worker.search import MOST_LINES, Embedder, chunk_file
from tests.support.react import SHOP, act, finish


@pytest.fixture
def index(tmp_path):
    with closing(SearchIndex(Cache(tmp_path), Embedder("off", tmp_path))) as index:
        yield index


def test_chunks_follow_the_syntax_and_lose_no_line(tmp_path):
    text = SHOP["shop/cart.py"] + "\n\ndef long():\n" + "    step()\n" * 100
    outline = outline_files({"a.py": text}, Cache(tmp_path))["a.py"]
    chunks = list(chunk_file("a.py", text, outline.symbols))
    assert [chunk.name for chunk in chunks] == [
        *("", "Cart", "Cart.__init__", "Cart.total", "long", "long")
    ]
    assert (chunks[3].first_line, chunks[3].last_line) == (10, 11)
    assert max(chunk.text.count("\n") + 1 for chunk in chunks) == MOST_LINES
    assert " ".join(chunk.text for chunk in chunks).split() == text.split()


def test_finds_words_inside_names_and_in_documents(index):
    index.update({**SHOP, "a.js": "function parseHTTPDate(text) {}\n"})
    assert index.search("parsing dates", 1)[0].name == "parseHTTPDate"
    assert index.search("parsehttpdate", 1)[0].name == "parseHTTPDate"
    assert index.search("where are discounts applied?", 1)[0].name == "apply_discount"
    assert index.search("kept whole", 1)[0].path == "README.md"


def test_a_query_is_only_text(index):
    index.update({"a.txt": "near or not\n"})
    assert index.search('" OR NEAR( NOT * text: ^', 5)[0].path == "a.txt"
    assert index.search("?!", 5) == []


def test_only_changed_files_are_indexed_again(index):
    files = {"a.txt": "apple", "b.txt": "banana", "c.txt": "cherry"}
    assert (index.update(files), index.update(files)) == (3, 0)
    assert index.update({"a.txt": "apple", "b.txt": "blueberry"}) == 1
    assert index.search("banana cherry", 5) == []
    assert index.search("blueberry", 5)[0].path == "b.txt"


async def test_a_search_at_any_step_sees_the_edits_and_names_its_method(run):
    result = await run(
        act("search_knowledge", query="gift voucher"),
        act("write_file", path="NOTES.md", content="Vouchers expire."),
        act("search_knowledge", query="gift voucher"),
        finish(),
    )
    before, _, after, _ = (step["observation"] for step in result["steps"])
    assert before == "Searched by BM25 alone: embeddings are turned off.\n\nNothing matches."
    assert "NOTES.md:1-1" in after


async def test_a_folder_without_a_model_is_reported(run, tmp_path):
    settings = {"embedding_model": str(tmp_path)}
    result = await run(act("search_knowledge", query="discount"), finish(), settings=settings)
    observation = result["steps"][0]["observation"]
    assert "BM25 alone" in observation
    assert "its folder needs model.onnx" in observation
    assert "shop/pricing.py:1-3 apply_discount" in observation


@pytest.mark.heavy
async def test_the_download_starts_at_the_first_search_and_holds_nothing_up(run):
    # The library reads HF_ENDPOINT once, as it loads. Were that below, later tests would get ours.
    usual_hub = huggingface_hub.constants.ENDPOINT
    asked, answer = threading.Event(), threading.Event()

    class StalledHub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.set()
            answer.wait()
            self.send_error(404)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), StalledHub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.05,), daemon=True).start()
        options = {
            "settings": {"embedding_model": "test/stalled"},
            "environment": {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"},
        }
        try:
            await run(act("list_files"), finish(), **options)
            assert not any(each.name == "embedding-model" for each in threading.enumerate())
            result = await run(act("search_knowledge", query="discount"), finish(), **options)
            assert await asyncio.to_thread(asked.wait, 60)
        finally:
            answer.set()
            for thread in threading.enumerate():
                if thread.name == "embedding-model":
                    thread.join()
            hub.shutdown()
    observation = result["steps"][0]["observation"]
    assert "BM25 alone: the embedding model is still being downloaded" in observation
    assert "apply_discount" in observation
    assert usual_hub == huggingface_hub.constants.ENDPOINT


@pytest.mark.heavy
async def test_the_real_model_finds_by_meaning_and_its_vectors_are_kept(tmp_path):
    embedder = Embedder(Settings().embedding_model, tmp_path)
    while not await asyncio.to_thread(embedder.prepare, 1):
        assert "still" in embedder.unavailable_reason
        await asyncio.sleep(0.2)
    files = {**SHOP, "pets.py": 'def feed_puppy():\n    """Give the dog its dinner."""\n'}
    with closing(Knowledge(Cache(tmp_path), embedder, wait_seconds=60)) as knowledge:
        chunks, method = await knowledge.search(files, "canine meal", 1)
    assert (chunks[0].name, method) == ("feed_puppy", "Searched by BM25 and embeddings.")

    with closing(SearchIndex(Cache(tmp_path), embedder)) as index:
        index.update(files | {"new.txt": "One more chunk."})
        assert index.by_words("canine meal") == []
        index.plan_embedding("")
        assert sum(iter(index.embed_batch, 0)) == 1

    folder = next((tmp_path / "models").iterdir())
    assert await asyncio.to_thread(Embedder(str(folder), tmp_path / "other").prepare, 60)
