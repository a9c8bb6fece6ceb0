"""Packages in S3: one object, or every package directly under a prefix. Needs the extra `s3`."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from functools import cache
from typing import IO, Any

from apkg_tools.errors import PackageError

SCHEME = "s3://"
# Each listing is billed, and `--packages` folders are looked at twice a second.
_DEFAULT_INTERVAL = 30.0
_TIMEOUT = 10
_listings: dict[str, tuple[float, dict[str, int]]] = {}
_making_client = threading.Lock()
log = logging.getLogger("par")


class Refused(PackageError):
    """S3 answered with an error, such as NoSuchKey or AccessDenied."""

    code = ""


def is_folder(source: str) -> bool:
    return source.startswith(SCHEME) and _locate(source)[1][-1:] in ("", "/")


def stamps(folder: str) -> dict[str, int]:
    """Each package's URL, oldest first, with a number that changes with it or its checksum.

    While S3 can't be listed, the last listing stands.
    """
    due, found = _listings.get(folder, (0.0, {}))
    if time.monotonic() >= due:
        try:
            found = _list(folder)
        except PackageError as error:
            log.error("%s", error)
        _listings[folder] = time.monotonic() + _interval(), found
    return found


@contextlib.contextmanager
def open_object(url: str) -> Iterator[tuple[IO[bytes], int]]:
    """Its content and its size."""
    bucket, key = _locate(url)
    with _s3(f"Can't download {url}") as client:
        reply = client.get_object(Bucket=bucket, Key=key)
        with contextlib.closing(reply["Body"]) as body:
            yield body, reply["ContentLength"]


def _list(folder: str) -> dict[str, int]:
    bucket, prefix = _locate(folder)
    with _s3(f"Can't list {folder}") as client:
        paginator = client.get_paginator("list_objects_v2")
        pages = paginator.paginate(Bucket=bucket, Prefix=prefix, Delimiter="/")
        objects = [entry for page in pages for entry in page.get("Contents", ())]
    objects.sort(key=lambda entry: entry["LastModified"])
    versions = {entry["Key"]: (entry["ETag"], entry["LastModified"]) for entry in objects}
    return {
        f"{SCHEME}{bucket}/{key}": hash((version, versions.get(key + ".sha256")))
        for key, version in versions.items()
        if key.endswith(".apkg")
    }


def _locate(url: str) -> tuple[str, str]:
    """The key is taken as written, with no percent-decoding, as the AWS CLI takes it."""
    bucket, _, key = url.removeprefix(SCHEME).partition("/")
    return bucket, key


def _interval() -> float:
    try:
        return float(os.environ.get("PAR_S3_INTERVAL") or _DEFAULT_INTERVAL)
    except ValueError:
        log.error("PAR_S3_INTERVAL must be a number of seconds. Using %g.", _DEFAULT_INTERVAL)
        return _DEFAULT_INTERVAL


@contextlib.contextmanager
def _s3(failure: str) -> Iterator[Any]:
    """A client, with its failures explained. boto3 is optional, and slow to import."""
    try:
        from botocore import exceptions  # type: ignore[import-untyped]

        with _making_client:
            client = _client()
    except ImportError:
        raise PackageError(
            f"{failure}: boto3 is missing. Run: pip install 'par-supervisor[s3]'"
        ) from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise PackageError(f"{failure}: {error}. Check the AWS_* variables.") from None
    try:
        yield client
    except exceptions.NoCredentialsError:
        _client.cache_clear()  # A client keeps what it found when it was made.
        raise PackageError(
            f"{failure}: there are no AWS credentials. Set AWS_PROFILE, or use a role."
        ) from None
    except exceptions.ClientError as error:
        refusal = Refused(f"{failure}: {error}. Check the URL and the AWS credentials.")
        refusal.code = error.response.get("Error", {}).get("Code", "an error")
        raise refusal from None
    except exceptions.BotoCoreError as error:
        raise PackageError(f"{failure}: {error}. Check the URL and the AWS credentials.") from None


@cache
def _client() -> Any:
    import boto3  # type: ignore[import-untyped]
    from botocore.config import Config  # type: ignore[import-untyped]

    config = Config(
        connect_timeout=_TIMEOUT,
        read_timeout=_TIMEOUT,
        retries={"mode": "standard", "total_max_attempts": 3},
    )
    return boto3.Session().client("s3", config=config)
