"""What the text formats share: a look at a file's start, and one scan for what would be misread silently."""

import codecs

from pyspark.sql import Column
from pyspark.sql import functions as F

from adspark.engine import columns
from adspark.engine.location import Location
from adspark.errors import InputError
from adspark.ingest import accents, files

MAX_LINE_BYTES = 2**20
LONG_LINE = "ADSPARK_LONG_LINE"  # before a file's URI, in the error by which a task refuses it
_SCANNED_OR_UNMARKED = ("utf-8", "ascii", "iso8859-1", "cp1252")
_JAVA_NAMES = {"iso8859-1": "ISO-8859-1", "utf-16-le": "UTF-16LE", "utf-16-be": "UTF-16BE", "ascii": "US-ASCII"}
_HEAD_BYTES = 2**16

Findings = dict[str, set[str]]  # by URI


def java_name(encoding: str) -> str:
    return _JAVA_NAMES.get(encoding, encoding)


def is_wide(encoding: str) -> bool:
    """Spark splits lines on bytes, which these encodings don't allow."""
    return encoding.startswith(("utf-16", "utf-32"))


def start(file: Location, encoding: str, size: int = _HEAD_BYTES) -> str:
    """The text of the file's first bytes."""
    return _decoded(file.head(size), file, encoding)


def head(file: Location, encoding: str) -> str:
    """The file's first whole lines."""
    for size in (_HEAD_BYTES, 2 * MAX_LINE_BYTES):
        data = file.head(size)
        text = _decoded(data, file, encoding)
        end = len(text) if len(data) < size else max(text.rfind("\n"), text.rfind("\r")) + 1
        if end or not text:
            return text[:end]
    raise too_long(file)


def _decoded(data: bytes, file: Location, encoding: str) -> str:
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data).removeprefix("\ufeff")
    except UnicodeError:
        raise _not_encoded(file, encoding) from None
    if "\0" in text[:200]:
        raise _not_encoded(file, encoding, ": it has NUL bytes, as UTF-16 and binary files do")
    if text.startswith("ï»¿"):
        raise _not_encoded(file, encoding, ": it starts with UTF-8's mark")
    return text


def scan(found: list[Location], encoding: str, tests: dict[str, Column], limit: Column | None = None) -> Findings:
    """Which `tests` some line of each file meets. Refuses lines of over `limit` bytes, and bytes that aren't UTF-8."""
    findings: Findings = {file.uri: set() for file in found}
    if is_wide(encoding):
        return findings
    line = F.col("value")
    is_unusual = F.lit(encoding == "utf-8") & line.rlike(r"[^\x00-\u02ff]")
    tests = tests | {
        # A pattern sees each bad byte as U+FFFD, while `contains` compares bytes: so a real U+FFFD is let through.
        "undecodable": is_unusual & line.rlike("\ufffd") & ~line.contains("\ufffd"),
        "accent": (is_unusual & line.rlike(accents.UNSETTLED)) | line.contains("\\u"),  # JSON may escape one
    }
    size = F.octet_length(line)
    is_long = (size > MAX_LINE_BYTES) & (F.lit(True) if limit is None else size > limit)
    met = F.when(is_long, "long").otherwise(F.concat_ws(" ", *(F.when(test, name) for name, test in tests.items())))
    lines = files.load(found, "text").select(met.alias("met"), files.file_column())
    for names, file in columns.filter_here(lines, F.col("met") != "").distinct().collect():
        if names == "long":
            raise too_long(files.shown(file))
        if "undecodable" in names:
            raise _not_encoded(files.shown(file), encoding)
        findings[files.plain_uri(file)].update(names.split())
    return findings


def is_composed(findings: Findings, encoding: str) -> bool:
    return encoding in _SCANNED_OR_UNMARKED and not any("accent" in names for names in findings.values())


def _not_encoded(file: Location | str, encoding: str, sign: str = "") -> InputError:
    return InputError(
        f"{file} is not {encoding.upper()} text{sign}. Set `encoding` in its section of the config (for init, "
        '--encoding) to one such as "windows-1252" or "UTF-16", or save it as UTF-8.'
    )


def too_long(file: Location | str) -> InputError:
    return InputError(f"{file} has a line of over {MAX_LINE_BYTES // 2**20} MiB. Write one record on each line.")
