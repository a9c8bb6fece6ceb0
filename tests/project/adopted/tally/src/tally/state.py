import operator
from typing import Annotated

from typing_extensions import TypedDict


class State(TypedDict, total=False):
    numbers: Annotated[list[int], operator.add]
    total: int
