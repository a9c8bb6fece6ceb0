"""The certificate of the public ports."""

import re
import ssl

from par_supervisor.core.errors import CannotServe
from par_supervisor.core.settings import Settings

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password=b"")
    except OSError as error:
        raise CannotServe(
            f"--tls-cert and --tls-key must be a matching, unencrypted PEM pair: {error}"
        ) from None
    return context


def certificate_chain(settings: Settings) -> str:
    """As PEM, without the key, which may be in the same file. Empty with no TLS."""
    text = settings.tls_cert.read_text("ascii", "ignore") if settings.tls_cert else ""
    return "\n".join(_CERTIFICATE.findall(text))
