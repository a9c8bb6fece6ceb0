"""The one failure that goes back to the model, and the wording of a validation error."""

from pydantic import ValidationError


class ActionFailed(Exception):
    """An action did nothing. The message tells the model why, and what to do instead."""


def describe_problems(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5]
    )
