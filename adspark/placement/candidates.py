"""A table of candidates with typed working columns, and what makes a set of them sound."""

from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.config.logs import Log as ClockSection
from adspark.config.placement import Input
from adspark.engine import columns
from adspark.engine.columns import (
    CLICKED,
    CONTENT,
    DISPLAYED,
    INVERSE_PROPENSITY,
    IS_SCATTERED,
    IS_SPOILED,
    ITEM,
    NUMBER,
    PROBLEM,
    SET,
    TIME,
    TOKENS,
    WEIGHT,
    col,
)
from adspark.errors import InputError
from adspark.ingest import dialect, events, identifiers, values
from adspark.ingest.dialect import Dialect
from adspark.ingest.hashing import with_buckets
from adspark.serving.encoding import Encoding

MAX_CANDIDATES = 100_000
YES = ("1", "true", "t", "yes", "y", "wahr", "vrai")
_NO = ("0", "false", "f", "no", "n", "falsch", "faux")
TRUTHS = (*YES, *_NO)


def from_table(
    raw: DataFrame, source: Input, encoding: Encoding, labelled: bool, numeric: Sequence[str]
) -> tuple[DataFrame, Encoding]:
    """The typed rows, and the encoding with the decimal mark that they turned out to have."""
    weight_name = source.weight or ("weight" if "weight" in raw.columns else None)
    numbers = [*numeric, *filter(None, [source.propensity, weight_name] if labelled else [])]
    stated, earlier = Dialect(decimal=source.decimal), Dialect(decimal=encoding.columns.decimal)
    decimal = dialect.detect(raw, "input", [], numbers, stated, earlier).decimal
    keys = [source.displayed, source.clicked, source.propensity, weight_name]
    raw = values.without_missing(raw, [name for name in keys if name and name in raw.columns], source.missing)
    encoding = replace(encoding, columns=replace(encoding.columns, decimal=decimal))
    frame = with_features(raw, encoding)
    if not labelled:
        nothing = dict.fromkeys((INVERSE_PROPENSITY, WEIGHT), F.lit(None).cast("double"))
        return frame.withColumns({DISPLAYED: F.lit(False), CLICKED: F.lit(False)} | nothing), encoding
    return _with_outcome(frame, source, weight_name, decimal), encoding


def with_features(rows: DataFrame, encoding: Encoding) -> DataFrame:
    hashed = with_buckets(rows, encoding.columns, encoding.columns.decimal)
    return hashed.withColumn(TOKENS, _tokens(rows, encoding.tokens))


def with_time(rows: DataFrame, source: Input) -> DataFrame:
    """Adds TIME, read as a click's is. A row that has none is flagged only once its set is known to have none."""
    assert source.time is not None
    clock = ClockSection(time=source.time, time_format=source.time_format, time_zone=source.time_zone)
    found = dialect.detect(rows, "input", [source.time], [], Dialect(source.time_format))
    return events.with_time(values.without_missing(rows, [source.time], source.missing), clock, "input", found)


def with_time_of_set(rows: DataFrame, source: Input) -> DataFrame:
    """A table of candidates may have the time on the displayed row alone."""
    if not source.item:
        of_displayed, of_set = F.max(F.when(F.col(DISPLAYED), F.col(TIME))), Window.partitionBy(SET)
        rows = rows.withColumn(TIME, F.coalesce(of_displayed.over(of_set), F.max(TIME).over(of_set)))
    unread = f"'{source.time}' is not a time from 1970 to 2200 (check input.time_format)"
    return columns.flag(rows, [(F.col(TIME).isNull(), unread)])


def with_set(rows: DataFrame, source: Input) -> DataFrame:
    name, frame = source.set, values.without_missing(rows, [source.set], source.missing)
    return columns.flag(frame, identifiers.problems(frame, name)).withColumn(SET, identifiers.text(frame, name))


def _with_outcome(frame: DataFrame, source: Input, weight_name: str | None, decimal: str | None) -> DataFrame:
    """Only a displayed row needs a click, a propensity and a weight."""
    displayed, clicked = F.lit(True), _truth(frame, source.clicked)
    propensity = values.number(frame, source.propensity, decimal)
    weight = values.number(frame, weight_name, decimal) if weight_name else F.lit(1.0)
    problems = []
    if not source.item:
        displayed = _truth(frame, source.displayed)
        is_unreadable = displayed.isNull() & ~values.is_blank(frame, source.displayed)
        problems.append((is_unreadable, f"'{source.displayed}' is not true or false"))

    def fails(test: Column) -> Column:
        return displayed & ~F.coalesce(test, F.lit(False))

    problems += [
        (fails(clicked.isNotNull()), f"'{source.clicked}' is not true or false"),
        (~F.coalesce(displayed, F.lit(False)) & clicked, "a candidate that was not displayed was clicked"),
        (fails(propensity.between(1e-100, 1 + 1e-6)), f"'{source.propensity}' is not above 0 and at most 1"),
        (fails(weight.between(1e-12, 1e12)), f"'{weight_name}' is not a weight above 0"),
    ]
    return columns.flag(frame, problems).withColumns(
        {
            DISPLAYED: F.coalesce(displayed, F.lit(False)),
            CLICKED: clicked,
            WEIGHT: F.when(displayed, weight),
            INVERSE_PROPENSITY: F.when(displayed, F.try_divide(weight, propensity)),
        }
    )


def _truth(frame: DataFrame, name: str) -> Column:
    word = F.lower(F.regexp_replace(values.text(frame, name), r",0+\z", ""))
    return F.when(word.isin(*YES), True).when(word.isin(*_NO), False)


def _tokens(frame: DataFrame, name: str | None) -> Column:
    if name is None:
        return F.lit("")
    kind = values.type_of(frame, name)
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.StringType | T.IntegralType):
        text = F.concat_ws(" ", col(name).cast("array<string>"))
    elif isinstance(kind, T.StringType):
        text = F.coalesce(col(name), F.lit(""))
    else:
        raise InputError(f"Column '{name}' is of type {kind.simpleString()}. Tokens are text, or a list of texts.")
    return F.replace(text, F.lit("\u00a0"), F.lit(" "))  # as text pasted into a spreadsheet has


def summarise_sets(rows: DataFrame, labelled: bool) -> DataFrame:
    """A row for each set, with its displayed candidate's outcome. `rows` have their NUMBER.

    A sum of text would make Spark sort the rows, so a candidate's PROBLEM is only counted here.
    """
    outcome = (
        F.max(F.when(F.col(DISPLAYED), F.col(name))).alias(name)
        for name in (CLICKED, WEIGHT, INVERSE_PROPENSITY, CONTENT)
    )
    time = [F.max(TIME).alias(TIME)] if TIME in rows.columns else []
    return rows.groupBy(SET).agg(
        ((F.count(PROBLEM) > 0) | _fault_of_set(labelled).isNotNull()).alias(IS_SPOILED),
        (F.max(NUMBER) - F.min(NUMBER) >= F.count("*")).alias(IS_SCATTERED),
        F.count("*").alias("size"),
        *outcome,
        *time,
    )


def problems_of_sets(rows: DataFrame, labelled: bool) -> DataFrame:
    """Each set with its PROBLEM."""
    return rows.groupBy(SET).agg(F.coalesce(F.min(PROBLEM), _fault_of_set(labelled)).alias(PROBLEM))


def _fault_of_set(labelled: bool) -> Column:
    shown = F.count_if(DISPLAYED)
    return (
        F.when(F.count("*") > MAX_CANDIDATES, f"it has more than {MAX_CANDIDATES:,} candidates")
        .when(shown > 1, "it has more than one displayed candidate, or two sets have this id")
        .when((shown == 0) & F.lit(labelled), "it has no displayed candidate with a label and a propensity")
    )


def with_content(rows: DataFrame) -> DataFrame:
    """A hash of the displayed candidate, which tells a set from one in another log that happens to have its id."""
    hashed_columns = [CONTENT] if CONTENT in rows.columns else []
    shown = [F.col(ITEM)] if ITEM in rows.columns else [F.trim(TOKENS), *hashed_columns]  # a catalogue may change
    content = F.xxhash64(SET, CLICKED, F.round(F.log(INVERSE_PROPENSITY), 4), *shown)
    return rows.withColumn(CONTENT, F.when(F.col(DISPLAYED), content))
