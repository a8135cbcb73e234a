"""What the text formats share: a look at a file's start, and one scan for what would be misread silently."""

import codecs

from pyspark.sql import functions as F

from adspark.errors import InputError
from adspark.formats import files
from adspark.storage import Location

MAX_LINE_BYTES = 2**20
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
        if "\0" in text[:200] or text.startswith("ï»¿"):
            raise _not_encoded(file, encoding)
        end = len(text) if len(data) < size else max(text.rfind("\n"), text.rfind("\r")) + 1
        if end or not text:
            return text[:end]
    raise _too_long(file)


def scan(found: list[Location], encoding: str) -> set[str]:
    """Refuses overlong lines and bytes that aren't UTF-8. Returns the URIs of files where a quote spans lines."""
    spark, line = found[0].spark, F.col("value")
    # A pattern sees each bad byte as U+FFFD, while `contains` compares bytes: so a real U+FFFD is let through.
    undecodable = line.rlike("\ufffd") & ~line.contains("\ufffd") & F.lit(encoding == "utf-8")
    quotes = F.octet_length(line) - F.octet_length(F.replace(line, F.lit('"'), F.lit("")))
    finding = (
        F.when(F.octet_length(line) > MAX_LINE_BYTES, "long")
        .when(undecodable, "encoding")
        .when(line.contains('"') & (quotes % 2 == 1), "quote")
    )
    lines = spark.read.text(files.literal_paths(found)).select(finding.alias("finding"), files.file_column())
    spanning = set()
    for kind, uri in lines.where("finding is not null").distinct().collect():
        file = Location.from_spark(spark, uri)
        if kind != "quote":
            raise _too_long(file) if kind == "long" else _not_encoded(file, encoding)
        spanning.add(file.uri)
    return spanning


def _not_encoded(file: Location, encoding: str) -> InputError:
    return InputError(
        f'{file} is not {encoding.upper()} text. Set `encoding` in its section of the config, such as "windows-1252" '
        'or "UTF-16", or save it as UTF-8.'
    )


def _too_long(file: Location) -> InputError:
    return InputError(f"{file} has a line of over {MAX_LINE_BYTES // 2**20} MiB. Write one record on each line.")
