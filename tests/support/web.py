"""A site and a SearXNG server on loopback, and the research agent's scripted replies.

    with Web() as web:                       # It starts with pages on the TLV-7 format.
        sup.configure("research", web.config)    # or TestAgent(..., settings=web.settings)
        model.script(format_reply())             # is_research(request) tells whose request it is
        ...  # web.queries, web.site.paths

`web.publish(path, page)` adds a page that every search finds. `web.results[query]` overrides that.
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

RECORD = "A TLV-7 file has one record on each line, written as tag:length:value."
LENGTH = "The length is the number of characters in the value, in decimal."


@dataclass
class Served:
    body: object = b""  # bytes, or a function that yields them
    content_type: str = "text/html; charset=utf-8"
    status: int = 200
    headers: dict = field(default_factory=dict)


def html(title, *paragraphs, head=""):
    text = "".join(f"<p>{each}</p>" for each in paragraphs)
    return (
        f"<!doctype html><html><head>{head}<title>{title}</title></head><body>"
        f"<script>trackVisitor()</script><article>{text}</article></body></html>"
    )


def article(title, *paragraphs):
    return Served(html(title, *paragraphs).encode())


def redirect(url):
    return Served(status=302, headers={"Location": url})


def pdf(title, line):
    drawing = f"BT /F1 12 Tf 72 720 Td ({line}) Tj ET"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R"
        " /Resources << /Font << /F1 5 0 R >> >> >>",
        f"<< /Length {len(drawing)} >>\nstream\n{drawing}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
        f"<< /Title ({title}) >>",
    ]
    file, table = "%PDF-1.4\n", "xref\n0 7\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(file):010} 00000 n \n"
        file += f"{number} 0 obj\n{each}\nendobj\n"
    end = f"trailer\n<< /Size 7 /Root 1 0 R /Info 6 0 R >>\nstartxref\n{len(file)}\n%%EOF\n"
    return Served((file + table + end).encode(), "application/pdf")


def searxng_reply(query, urls, unresponsive_engines=()):
    """The fields that SearXNG gives for `format=json`."""
    results = [
        {"url": url, "title": "A result", "content": "A snippet.", "engine": "duckduckgo"}
        | {"engines": ["duckduckgo"], "positions": [place], "score": 1 / place}
        | {"template": "default.html", "category": "general", "publishedDate": None}
        for place, url in enumerate(urls, 1)
    ]
    reply = {"query": query, "results": results, "unresponsive_engines": unresponsive_engines}
    reply |= {"answers": [], "corrections": [], "infoboxes": [], "suggestions": []}
    return Served(json.dumps(reply).encode(), "application/json")


def claims(*pairs, next_query=""):
    """A model's reply to the research agent, from (claim, quote) pairs."""
    return {"claims": [{"text": t, "quote": q} for t, q in pairs], "next_query": next_query}


def format_reply():
    """The one reply that research needs to answer how TLV-7 works."""
    return claims(
        ("Each line of TLV-7 is a record, tag:length:value.", RECORD),
        ("The length counts the value's characters.", LENGTH),
    )


def is_research(request):
    return "You answer a question from web pages" in request.text


class Site(ThreadingHTTPServer):
    """Serves `pages`: by path, a Served or a function from the query's fields to one."""

    def __init__(self, pages=(), tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.pages, self.paths, self.hosts, self.connections = dict(pages), [], [], 0
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Web:
    def __init__(self):
        self.site, self.searxng = Site(), Site({"/search": self._search})
        self.links, self.results, self.queries = [], {}, []
        self.settings = {"search_url": self.searxng.url, "allow_private": self.site.address}
        self.config = {f"settings.{key}": value for key, value in self.settings.items()}
        self.publish("/tlv-7", article("The TLV-7 format", RECORD, LENGTH))

    def publish(self, path, page):
        self.site.pages[path] = page
        self.links.append(self.site.url + path)
        return self.links[-1]

    def _search(self, fields):
        if fields.get("format") != ["json"]:
            return article("SearXNG", "Results for a browser.")
        [query] = fields["q"]
        self.queries.append(query)
        found = self.results.get(query, self.links)
        return found if isinstance(found, Served) else searxng_reply(query, found)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.site.__exit__()
        self.searxng.__exit__()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.paths.append(url.path)
        self.server.hosts.append(self.headers["host"])
        page = self.server.pages.get(url.path, Served(b"Not found", status=404))
        page = page(parse_qs(url.query)) if callable(page) else page
        with suppress(OSError):  # The client leaves a page that is too long or too slow.
            self.send_response(page.status)
            for name, value in {"Content-Type": page.content_type, **page.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            for piece in page.body() if callable(page.body) else [page.body]:
                self.wfile.write(piece)

    def log_message(self, *_):
        pass
