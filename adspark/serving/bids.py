"""What a click is worth, by a conversion model. Times a click's probability, it is Chapelle's eCPM."""

from collections.abc import Mapping
from typing import Any

from adspark.errors import InputError
from adspark.serving import values
from adspark.serving.conversion import ConversionModel
from adspark.serving.rows import ABSENT, find

MOST_CPA = 1e15
Cpa = float | str | None  # a price, or the key or column that holds each candidate's


def output_paid_for(model: ConversionModel, of_value: bool) -> str:
    """The model's output that a click's worth is a multiple of."""
    if not of_value:
        return "expected_conversions" if "expected_conversions" in model.outputs else "p_conversion"
    if "expected_value" not in model.outputs:
        raise InputError("This conversion model has no values. Give a CPA, or train it with conversions.value.")
    return "expected_value"


def require_model(model: ConversionModel | None, cpa: Cpa) -> None:
    if model is None and cpa is not None:
        raise InputError("A CPA needs a conversion model to go with it.")


def click_value(model: ConversionModel, candidate: Any, cpa: Cpa) -> float:
    if not isinstance(candidate, Mapping):
        raise InputError("To be ranked by money, a candidate must be a dict with the conversion model's features.")
    return _price(model, candidate, cpa) * model.estimate(candidate)[output_paid_for(model, cpa is None)]


def _price(model: ConversionModel, candidate: Mapping[str, Any], cpa: Cpa) -> float:
    if cpa is None:
        return 1.0
    given = find(candidate, cpa) if isinstance(cpa, str) else cpa
    try:
        price = None if given is ABSENT else values.number(given, model.features.decimal)
    except (TypeError, ValueError):
        price = None
    if price is None or not 0 <= price <= MOST_CPA:
        raise InputError(f"A candidate's CPA ({cpa!r}) is missing or is not a price.")
    return price
