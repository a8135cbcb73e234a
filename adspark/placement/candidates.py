"""A table of candidates with typed working columns, and what makes a set of them sound."""

from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from adspark.config.placement import Input
from adspark.engine import columns
from adspark.engine.columns import CLICKED, CONTENT, DISPLAYED, INVERSE_PROPENSITY, PROBLEM, SET, TOKENS, WEIGHT, col
from adspark.errors import InputError
from adspark.ingest import dialect, identifiers, values
from adspark.ingest.dialect import Dialect
from adspark.ingest.hashing import with_buckets
from adspark.serving.placement import Encoding

MAX_CANDIDATES = 100_000
_YES = ("1", "true", "t", "yes", "y", "wahr", "vrai")
_NO = ("0", "false", "f", "no", "n", "falsch", "faux")


def from_table(raw: DataFrame, source: Input, encoding: Encoding, labelled: bool) -> tuple[DataFrame, Encoding]:
    """The typed rows, and the encoding with the decimal mark that they turned out to have."""
    weight_name = source.weight or ("weight" if "weight" in raw.columns else None)
    numbers = [*encoding.columns.numeric, *filter(None, [source.propensity, weight_name] if labelled else [])]
    stated, earlier = Dialect(decimal=source.decimal), Dialect(decimal=encoding.columns.decimal)
    decimal = dialect.detect(raw, "input", [], numbers, stated, earlier).decimal
    keys = [source.set, source.displayed, source.clicked, source.propensity, weight_name]
    raw = values.without_missing(raw, [name for name in keys if name and name in raw.columns], source.missing)
    encoding = replace(encoding, columns=replace(encoding.columns, decimal=decimal))
    return _typed(raw, source, encoding, weight_name, labelled), encoding


def _typed(raw: DataFrame, source: Input, encoding: Encoding, weight_name: str | None, labelled: bool) -> DataFrame:
    """Only a displayed row needs a click, a propensity and a weight."""
    decimal = encoding.columns.decimal
    frame = with_buckets(raw, encoding.columns, decimal)
    frame = frame.withColumns({SET: identifiers.text(raw, source.set), TOKENS: _tokens(raw, encoding.tokens)})
    problems = [
        (F.col(SET).isNull(), f"'{source.set}' is empty"),
        (
            identifiers.has_lost_digits(raw, source.set),
            f"'{source.set}' has lost digits to rounding (export it as text)",
        ),
    ]
    if not labelled:
        nothing = dict.fromkeys((INVERSE_PROPENSITY, WEIGHT), F.lit(None).cast("double"))
        return columns.flag(frame, problems).withColumns({DISPLAYED: F.lit(False), CLICKED: F.lit(False)} | nothing)
    displayed, clicked = _truth(raw, source.displayed), _truth(raw, source.clicked)
    propensity = values.number(raw, source.propensity, decimal)
    weight = values.number(raw, weight_name, decimal) if weight_name else F.lit(1.0)

    def fails(test: Column) -> Column:
        return displayed & ~F.coalesce(test, F.lit(False))

    problems += [
        (displayed.isNull() & ~values.is_blank(raw, source.displayed), f"'{source.displayed}' is not true or false"),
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
    return F.when(word.isin(*_YES), True).when(word.isin(*_NO), False)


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
    """A row for each set, with its displayed candidate's outcome, and its PROBLEM if any candidate has one."""
    shown, size = F.count_if(DISPLAYED), F.count("*")
    faults = [
        F.min(PROBLEM),
        F.when(size > MAX_CANDIDATES, f"it has more than {MAX_CANDIDATES:,} candidates"),
        F.when(shown > 1, "it has more than one displayed candidate, or two sets have this id"),
    ]
    if labelled:
        faults.append(F.when(shown == 0, "it has no displayed candidate with a label and a propensity"))
    outcome = (
        F.max(F.when(F.col(DISPLAYED), F.col(name))).alias(name)
        for name in (CLICKED, WEIGHT, INVERSE_PROPENSITY, CONTENT)
    )
    return rows.groupBy(SET).agg(F.coalesce(*faults).alias(PROBLEM), size.alias("size"), *outcome)


def is_held_out() -> Column:
    """The paper's split: the fourth of four parts by id. An id that is not a number goes by its hash."""
    return F.pmod(F.coalesce(values.try_cast(F.col(SET), "long"), F.xxhash64(SET)), F.lit(4)) == 3


def is_for_tuning() -> Column:
    return F.pmod(F.xxhash64(SET, F.lit("tune")), F.lit(2)) == 0


def with_content(rows: DataFrame) -> DataFrame:
    """A hash of the displayed candidate, which tells a set from one in another log that happens to have its id."""
    hashed_columns = [CONTENT] if CONTENT in rows.columns else []
    content = F.xxhash64(SET, CLICKED, F.round(F.log(INVERSE_PROPENSITY), 4), F.trim(TOKENS), *hashed_columns)
    return rows.withColumn(CONTENT, F.when(F.col(DISPLAYED), content))
