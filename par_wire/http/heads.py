"""Parts of a response's head: status lines, the check of a header, and the server's own errors."""

import re
from http import HTTPStatus

from par_wire.http.config import HostState

_ERROR = b"%s%scontent-type: %s\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
PLAIN_TEXT = b"text/plain; charset=utf-8"
PHRASES = dict.fromkeys(range(100, 600), "") | {each.value: each.phrase for each in HTTPStatus}
STATUS_LINES = {code: f"HTTP/1.1 {code} {text}\r\n".encode() for code, text in PHRASES.items()}
# RFC 9110: a header's name is a token, and its value has no control character but the tab.
_is_token = re.compile(rb"[\w!#$%&'*+.^`|~-]+").fullmatch
_is_field_value = re.compile(rb"[\t -~\x80-\xff]*").fullmatch


def check_header(name: bytes, value: bytes) -> None:
    """Refuse what could end the header early, and so add headers or a response of its own."""
    if not (_is_token(name) and _is_field_value(value)):
        raise RuntimeError(f"The response header {name!r} has a character that HTTP forbids.")


def error_head(host: HostState, status: int, content_type: bytes, length: int) -> bytes:
    """The head of an error that the server sends by itself, before it closes the connection."""
    return _ERROR % (STATUS_LINES[status], host.date_line(), content_type, length)
