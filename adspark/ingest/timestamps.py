"""A column of times, however it is spelt, as microseconds since 1970. An unreadable time is null."""

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark import times
from adspark.engine.columns import col
from adspark.errors import InputError
from adspark.ingest import values

DAY_FIRST, MONTH_FIRST = "day_first", "month_first"
YEAR_LAST = r"^\s*([0-9]{1,2})[/.-]([0-9]{1,2})[/.-]([0-9]{4}|[0-9]{2})(?![0-9])"
_TO_ISO = {DAY_FIRST: "$3-$2-$1", MONTH_FIRST: "$3-$1-$2", None: "?"}
_PLAIN_YEAR_LAST = r"^[0-9]{1,2}[/.-][0-9]{1,2}[/.-][0-9]{4}( [0-9]{1,2}(:[0-9]{2}){1,2})?\z"  # needs no `_respell`
_EPOCH_UNITS = {"epoch_seconds": 1e6, "epoch_millis": 1e3, "epoch_micros": 1.0, "epoch_nanos": 1e-3}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_MONTH = f"({'|'.join(_MONTHS)})[A-Z]*\\.?"
_SERIAL = r"^4[0-9]{4}([.,][0-9]+)?\z"  # 2009 to 2036
_OFFSET = r" ?(Z|UTC|GMT|(UTC|GMT)? ?[+-][0-9]{1,2}(:?[0-9]{2})?)"
# Spark's cast alone is too lenient: it takes "2025" for a date, and "12:30" for today at that time.
_ISO = rf"^[0-9]{{4}}-[0-9]{{1,2}}-[0-9]{{1,2}}([ T][0-9]{{1,2}}:[0-9]{{2}}(:[0-9]{{2}}(\.[0-9]+)?({_OFFSET})?)?)?\z"


def instant(frame: DataFrame, name: str, time_format: str | None, zone: str | Column) -> Column:
    value, kind = col(name), values.type_of(frame, name)
    if isinstance(kind, T.TimestampType):
        micros = F.unix_micros(value)
    elif isinstance(kind, T.TimestampNTZType | T.DateType):
        micros = _micros(value.cast("timestamp"), zone)
    elif time_format in _EPOCH_UNITS:
        micros = _from_epoch(values.number(frame, name, "."), time_format)
    elif time_format in (None, DAY_FIRST, MONTH_FIRST):
        micros = _from_usual_spellings(F.trim(_text(frame, name)), time_format, zone)
    else:
        assert time_format is not None
        _check_pattern(frame, time_format)
        has_offset = bool(set("XxZVzO") & set("".join(time_format.split("'")[::2])))
        parsed = F.try_to_timestamp(F.trim(_text(frame, name)), F.lit(time_format))
        micros = _micros(parsed, "UTC" if has_offset else zone)
    return micros


def in_range(micros: Column) -> Column:
    return F.coalesce(micros.between(0, times.LATEST), F.lit(False))


def _text(frame: DataFrame, name: str) -> Column:
    return col(name) if isinstance(values.type_of(frame, name), T.StringType) else values.text(frame, name)


def _is_utc(zone: str | Column) -> bool:
    return isinstance(zone, str) and zone == "UTC"


def _micros(timestamp: Column, zone: str | Column) -> Column:
    return F.unix_micros(timestamp if _is_utc(zone) else F.to_utc_timestamp(timestamp, zone))


def _from_epoch(number: Column, unit: str) -> Column:
    micros = values.try_cast(F.rint(number * _EPOCH_UNITS[unit]), "long")
    # A coarser unit taken for a finer one gives a time in 1970. Seconds may count from a log's own start.
    return micros if unit == "epoch_seconds" else F.when(micros > 365 * times.DAY, micros)


def _from_usual_spellings(text: Column, order: str | None, zone: str | Column) -> Column:
    upper = F.upper(text)
    # From 2001 to 2033 an epoch time starts with 1, and its length gives its unit.
    digits = F.length(F.regexp_extract(text, r"^(1[0-9]{9}([0-9]{3}){0,3})(\.[0-9]+)?\z", 1))
    epoch = F.rint(values.try_cast(text, "double") * F.pow(F.lit(10.0), 16 - digits))
    afternoon = F.when(upper.rlike(r"(?<![0-9:])(0?[1-9]|1[01]):[0-9:.]+[\s\u202f]?P\.?M"), 12)
    twelve_hours = afternoon.when(upper.rlike(r"(?<![0-9:])12:[0-9:.]+[\s\u202f]?A\.?M"), -12).otherwise(0)
    respelt = values.try_cast(F.regexp_extract(_respell(upper, order), _ISO, 0), "timestamp")
    reordered = values.try_cast(F.regexp_replace(text, YEAR_LAST, _TO_ISO[order]), "timestamp")
    # A spreadsheet's date that has lost its format counts days from 1899-12-30, and is good to a second.
    serial = F.rint((values.try_cast(F.translate(text, ",", "."), "double") - 25569) * 86400).cast("long")
    as_utc = (
        F.when(text.rlike(_ISO), values.try_cast(text, "timestamp"))
        .when(text.rlike(_PLAIN_YEAR_LAST), reordered)
        .when(text.rlike(_SERIAL), F.timestamp_seconds(serial))
        .otherwise(F.timestamp_micros(F.unix_micros(respelt) + twelve_hours.cast("long") * times.HOUR))
    )
    written = F.unix_micros(as_utc)
    if not _is_utc(zone):
        has_offset = upper.rlike(rf":[0-9]{{2}}([.,][0-9]+)?( ?[AP]M)?{_OFFSET}\z|T[0-9]{{6}}{_OFFSET}\z")
        written = F.when(has_offset, written).otherwise(_micros(as_utc, zone))
    return F.when(text.startswith("1") & (digits > 0), epoch.cast("long")).otherwise(written)


def _respell(text: Column, order: str | None) -> Column:
    """Rewrites upper-case text towards ISO 8601, one habit at a time."""
    rules = [
        (r"[\s\u00a0\u202f]+", " "),
        (r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ", ""),
        (r"^(20[0-9]{2})([0-9]{2})([0-9]{2})[T ]?([0-9]{2})([0-9]{2})([0-9]{2})(?![0-9])", "$1-$2-$3 $4:$5:$6"),
        (r"^(20[0-9]{2})([0-9]{2})([0-9]{2})(?![0-9])", "$1-$2-$3"),
        (r"^([0-9]{4})[/.]([0-9]{1,2})[/.]([0-9]{1,2})", "$1-$2-$3"),
        (YEAR_LAST, _TO_ISO[order]),
        (rf"^([0-9]{{1,2}})(?:ST|ND|RD|TH|\.)?[ /-]?{_MONTH}[ /,-]*([0-9]{{4}}|[0-9]{{2}})(?![0-9])", "$3-$2-$1"),
        (rf"^{_MONTH} ([0-9]{{1,2}})(?:ST|ND|RD|TH)?,? ([0-9]{{4}})", "$3-$1-$2"),
        (r"^([0-9]{2})-", "20$1-"),
    ]
    for pattern, replacement in rules:
        text = F.regexp_replace(text, pattern, replacement)
    for month, name in enumerate(_MONTHS, 1):
        text = F.replace(text, F.lit(f"-{name}-"), F.lit(f"-{month}-"))
    for pattern, replacement in [
        (r"^([0-9-]{8,10})(?:,? AT |, |:|T)", "$1 "),
        (r" ?[AP]\.?M\.?", ""),
        (r"^(\S+ [0-9]{1,2}:[0-9]{2})(?![0-9:])", "$1:00"),
        (r"(:[0-9]{2}),([0-9])", "$1.$2"),
    ]:
        text = F.regexp_replace(text, pattern, replacement)
    return text


def _check_pattern(frame: DataFrame, pattern: str) -> None:
    """Spark finds a bad pattern only once rows flow, and takes one that lacks a part of the date for 1970."""
    letters = set("".join(pattern.split("'")[::2]))
    cure = "Use a Spark pattern such as 'd/M/yyyy HH:mm', or day_first, month_first, " + ", ".join(_EPOCH_UNITS) + "."
    if "%" in letters or not {"y", "M", "d"} <= letters or ("h" in letters and "a" not in letters):
        raise InputError(f"time_format '{pattern}' must give the year, month, day and hour (y, M, d, H). {cure}")
    try:
        frame.sparkSession.range(1).select(F.date_format(F.timestamp_seconds("id"), pattern)).collect()
    except PySparkException:
        raise InputError(f"time_format '{pattern}' is not a pattern that Spark reads. {cure}") from None
