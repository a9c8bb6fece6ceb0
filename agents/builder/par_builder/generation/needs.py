"""What a spec may ask for: dependencies, hosts and secrets. Its user is shown each of them."""

from typing import Annotated

from pydantic import AfterValidator, Field

from apkg_tools.manifest.network import parse_host
from apkg_tools.parsing.requirements import check_requirement


def _check_dependency(text: str) -> str:
    if "@" in (requirement := check_requirement(text)):
        raise ValueError("name a package of the index, with no URL")
    return requirement


def _check_host(text: str) -> str:
    if text.strip() == "*":
        raise ValueError("name each host")
    host = parse_host(text)
    if not isinstance(host.where, str) and host.where.num_addresses > 1:
        raise ValueError("name one host, not a block of addresses")
    # A package's list reaches loopback by its address only, never by a name.
    return str(host._replace(where="127.0.0.1") if host.where == "localhost" else host)


Dependency = Annotated[str, Field(max_length=200), AfterValidator(_check_dependency)]
HostName = Annotated[str, AfterValidator(_check_host)]
SecretName = Annotated[str, Field(pattern=r"^[A-Z][A-Z0-9_]{0,63}$")]
