"""Instants are whole microseconds since 1970 UTC, so that no host's time zone can touch them."""

import re
from datetime import UTC, date, datetime, timedelta

from adspark.errors import InputError

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
LATEST = 7_258_118_400 * SECOND  # 2200-01-01: milliseconds taken for seconds land far beyond it

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse(text: str) -> int:
    """An ISO 8601 date or time (UTC unless it has an offset), or epoch seconds."""
    text = text.strip()
    if re.fullmatch(r"20\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])", text, re.ASCII):
        raise InputError(
            f"'{text}' could be a date or epoch seconds. Write {text[:4]}-{text[4:6]}-{text[6:]} or {text}.0."
        )
    if re.fullmatch(r"\d{1,20}(\.\d+)?", text, re.ASCII):
        instant = round(float(text) * SECOND)
    else:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise InputError(
                f"'{text}' is not a time. Write it as 2025-03-01, 2025-03-01T06:00:00+01:00 or epoch seconds."
            ) from None
        instant = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    if not 0 <= instant < LATEST:
        raise InputError(f"'{text}' is not between 1970 and 2200. Epoch times are in seconds here.")
    return instant


def of(time: str | float | date) -> int:
    return parse(time.isoformat() if isinstance(time, date) else str(time))


def show(instant: int) -> str:
    """ISO 8601 text that `parse` reads back; midnight is shown as the date alone."""
    moment = _EPOCH + timedelta(microseconds=instant)
    return moment.date().isoformat() if instant % DAY == 0 else moment.isoformat().replace("+00:00", "Z")


def span(days: float) -> int:
    return round(days * DAY)
