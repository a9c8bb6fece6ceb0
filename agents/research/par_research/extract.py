"""A program that turns one download into text, with trafilatura or pypdf.

It is a process of its own so that a file which hangs a parser or fills memory costs only that
page, and so that the worker never loads these libraries.
"""

import base64
import codecs
import io
import json
import re
import resource
import sys
import unicodedata
from contextlib import suppress
from email.message import Message

_CPU_SECONDS = 30
_MEMORY = 280 * 2**20  # Three run at once, within the agent's limit.
_MOST_CHARACTERS = 2_000_000
_META_CHARSET = re.compile(rb"""<(?:meta[^>]+charset|\?xml[^>]+encoding)=["']?([\w-]+)""", re.I)
_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
# Pages use these labels for wider encodings, and browsers read them so.
_WIDER = {"iso8859-1": "cp1252", "ascii": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932"}
_LIGATURE = re.compile("[\ufb00-\ufb06]")


def extract(body: bytes, content_type: str, is_whole: bool) -> tuple[str, str]:
    """The title and the text."""
    header = Message()
    header["content-type"] = content_type or "text/html"
    kind = header.get_content_type()
    if body.lstrip().startswith(b"%PDF-"):
        if not is_whole:
            raise ValueError("the PDF is larger than settings.page_bytes")
        return _from_pdf(body)
    if not kind.startswith("text/") and not kind.endswith(("json", "xml")):
        raise ValueError(f"{kind} is not text, HTML or PDF")
    text = _decode(body, header.get_content_charset())[:_MOST_CHARACTERS]
    return _from_html(text) if "html" in kind else ("", text)


def _decode(body: bytes, charset: str | None) -> str:
    """Goes by the byte order mark, the header, the page's own label, and last by a guess."""
    marked = [name for mark, name in _BOMS.items() if body.startswith(mark)]
    labelled = [name.decode() for name in _META_CHARSET.findall(body[:4096])]
    for label in filter(None, [*marked, charset, *labelled]):
        with suppress(LookupError):
            name = codecs.lookup(label).name
            return body.decode(_WIDER.get(name, name), "replace")
    with suppress(UnicodeDecodeError):  # Incremental, as the size limit may split a character.
        return codecs.getincrementaldecoder("utf-8")().decode(body)
    from charset_normalizer import from_bytes

    guess = from_bytes(body[:100_000]).best()
    return body.decode(guess.encoding if guess else "cp1252", "replace")


def _from_html(html: str) -> tuple[str, str]:
    import trafilatura

    # lxml refuses decoded text that declares an encoding, and trafilatura a page with no <html>.
    html = re.sub(r"^\s*<\?xml[^>]*>", "", html)
    tree = trafilatura.load_html(html if "<html" in html.lower() else f"<html>{html}</html>")
    if tree is None:
        return "", ""
    title = tree.findtext(".//title") or ""
    return title, trafilatura.extract(tree, include_comments=False, favor_recall=True) or ""


def _from_pdf(body: bytes) -> tuple[str, str]:
    from pypdf import PdfReader

    reader, text = PdfReader(io.BytesIO(body)), ""
    for page in reader.pages:
        text += page.extract_text() + "\n"
        if len(text) > _MOST_CHARACTERS or sum(resource.getrusage(0)[:2]) > _CPU_SECONDS / 2:
            break  # The start of a long document is better than none of it.
    return str(reader.metadata.title or "") if reader.metadata else "", text


def _tidy(text: str) -> str:
    """Spells the text as a model would copy it: composed, with no ligatures or soft hyphens."""
    text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    text = unicodedata.normalize("NFC", re.sub("[\0\xad\u200b]", "", text))
    return text.encode(errors="replace").decode().strip()  # A PDF can hold half a surrogate pair.


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    job = json.load(sys.stdin)
    try:
        title, text = extract(base64.b64decode(job["body"]), job["content_type"], job["is_whole"])
        json.dump({"title": " ".join(_tidy(title).split())[:200], "text": _tidy(text)}, sys.stdout)
    except Exception as error:  # Parsers raise all kinds on damaged files.
        json.dump({"error": _tidy(str(error))[:200] or type(error).__name__}, sys.stdout)
