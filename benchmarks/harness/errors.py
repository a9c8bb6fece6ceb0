class BenchmarkError(Exception):
    """The run went wrong, so its figures would mean nothing."""


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise BenchmarkError(f"{what} was {found!r:.300}, and should be {wanted!r:.300}.")
