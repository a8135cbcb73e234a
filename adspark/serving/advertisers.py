"""What a model knows of each advertiser apart from its weights: its window, and the size of its orders."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adspark.errors import InputError
from adspark.serving import rows, values

_IGNORES_CASE = re.compile(values.IGNORES_CASE)


def name_of(value: Any) -> str:
    """An advertiser's id as the logs' reader writes it. The twin of `adspark.ingest.identifiers.text`."""
    text = values.category_text(value)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
    return text.lower() if _IGNORES_CASE.fullmatch(text) else text


@dataclass(frozen=True)
class Advertisers:
    column: str | None  # the key of a row that names one
    window_days: float  # of those that have none of their own
    windows: dict[str, float] = field(default_factory=dict)
    unit: float = 1.0  # of money, for one whose orders are not known
    units: dict[str, float] = field(default_factory=dict)  # the value head's predictions are multiples of these
    orders: dict[str, int] = field(default_factory=dict)  # that each unit was measured on

    def in_row(self, row: Mapping[str, Any]) -> str:
        if self.column is None:
            return ""
        value = rows.find(row, self.column)
        if value is rows.ABSENT:
            raise InputError(
                f"The row has no '{self.column}'. This model needs it: advertisers have their own windows or values."
            )
        return name_of(value)

    def windows_of(self, names: np.ndarray) -> np.ndarray:
        return looked_up(names, self.windows, self.window_days)

    def units_of(self, names: np.ndarray) -> np.ndarray:
        return looked_up(names, self.units, self.unit)


def looked_up(names: np.ndarray, table: Mapping[str, float], default: float) -> np.ndarray:
    distinct, index = np.unique(names.astype(str), return_inverse=True)
    return np.array([table.get(name, default) for name in distinct.tolist()], float)[index]
