"""What the text formats share: a look at a file's start, and one scan for what would be misread silently."""

import codecs
from typing import NamedTuple

from pyspark.sql import functions as F

from adspark.errors import InputError
from adspark.formats import accents, files
from adspark.storage import Location

MAX_LINE_BYTES = 2**20
LONG_LINE = "ADSPARK_LONG_LINE"  # before a file's URI, in the error by which a task refuses it
_SCANNED_OR_UNMARKED = ("utf-8", "ascii", "iso8859-1", "cp1252")
_JAVA_NAMES = {"iso8859-1": "ISO-8859-1", "utf-16-le": "UTF-16LE", "utf-16-be": "UTF-16BE", "ascii": "US-ASCII"}


def java_name(encoding: str) -> str:
    return _JAVA_NAMES.get(encoding, encoding)


def is_wide(encoding: str) -> bool:
    """Spark splits lines on bytes, which these encodings don't allow."""
    return encoding.startswith(("utf-16", "utf-32"))


def head(file: Location, encoding: str) -> str:
    """The file's first whole lines."""
    for size in (2**16, 2 * MAX_LINE_BYTES):
        data = file.head(size)
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(data).removeprefix("\ufeff")
        except UnicodeError:
            raise _not_encoded(file, encoding) from None
        if "\0" in text[:200]:
            raise _not_encoded(file, encoding, ": it has NUL bytes, as UTF-16 and binary files do")
        if text.startswith("ï»¿"):
            raise _not_encoded(file, encoding, ": it starts with UTF-8's mark")
        end = len(text) if len(data) < size else max(text.rfind("\n"), text.rfind("\r")) + 1
        if end or not text:
            return text[:end]
    raise too_long(file)


class Scan(NamedTuple):
    spanning: set[str]  # the URIs of files where a quote spans lines
    is_composed: bool


def scan(found: list[Location], encoding: str) -> Scan:
    """Refuses overlong lines and bytes that aren't UTF-8."""
    spark, line = found[0].spark, F.col("value")
    # A pattern sees each bad byte as U+FFFD, while `contains` compares bytes: so a real U+FFFD is let through.
    undecodable = line.rlike("\ufffd") & ~line.contains("\ufffd")
    unusual = F.when(undecodable, "encoding").when(line.rlike(accents.UNSETTLED), "accent")
    quotes = F.octet_length(line) - F.octet_length(F.replace(line, F.lit('"'), F.lit("")))
    findings = F.concat_ws(
        " ",
        F.when(F.lit(encoding == "utf-8") & line.rlike(r"[^\x00-\u02ff]"), unusual),
        F.when(line.contains("\\u"), "accent"),  # JSON may write one as an escape
        F.when(line.contains('"') & (quotes % 2 == 1), "quote"),
    )
    findings = F.when(F.octet_length(line) > MAX_LINE_BYTES, "long").otherwise(findings)
    lines = spark.read.text(files.literal_paths(found)).select(findings.alias("findings"), files.file_column())
    spanning, is_composed = set(), encoding in _SCANNED_OR_UNMARKED
    for kinds, uri in lines.where("findings != ''").distinct().collect():
        file = Location.from_spark(spark, uri)
        if "long" in kinds or "encoding" in kinds:
            raise too_long(file) if "long" in kinds else _not_encoded(file, encoding)
        if "quote" in kinds:
            spanning.add(file.uri)
        is_composed &= "accent" not in kinds
    return Scan(spanning, is_composed)


def _not_encoded(file: Location, encoding: str, sign: str = "") -> InputError:
    return InputError(
        f"{file} is not {encoding.upper()} text{sign}. Set `encoding` in its section of the config (for init, "
        '--encoding) to one such as "windows-1252" or "UTF-16", or save it as UTF-8.'
    )


def too_long(file: Location | str) -> InputError:
    return InputError(f"{file} has a line of over {MAX_LINE_BYTES // 2**20} MiB. Write one record on each line.")
