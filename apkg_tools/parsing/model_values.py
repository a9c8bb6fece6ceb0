"""How the values of `model` and of a budget in money are read."""

import json
import re

from apkg_tools.parsing.scalars import BOOLEAN, or_no_limit
from apkg_tools.parsing.shapes import Scalar

_AMOUNT = r"[0-9]{1,9}(\.[0-9]{0,9})?|\.[0-9]{1,9}"


def _access(text: str) -> object:
    try:
        return "gateway" if text.strip().lower() == "gateway" else BOOLEAN.parse(text)
    except ValueError:
        raise ValueError(f"found {text!r}. Write gateway, true or false.") from None


def _money(text: str) -> float:
    if not (re.fullmatch(_AMOUNT, text.strip()) and float(text)):
        fix = "Write an amount above 0 in the currency of MODEL_PRICES, with no sign, like 2.50."
        raise ValueError(f"found {text!r}. {fix}")
    return float(text)


MODEL_ACCESS = Scalar(
    _access,
    {"enum": ["gateway", *BOOLEAN.json_schema["enum"]]},
    lambda value: json.dumps(value).strip('"'),
)
MONEY = or_no_limit(
    Scalar(
        _money,
        {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": f"^({_AMOUNT})$"},
        lambda value: f"{value:.9f}".rstrip("0").rstrip("."),
    )
)
