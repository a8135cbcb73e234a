"""The `init` job: a config drafted from the logs' values, and tried on them before it is printed."""

from contextlib import ExitStack
from dataclasses import replace

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from adspark import times
from adspark.config import base
from adspark.config.conversion import Config
from adspark.conversion import outcomes, windows
from adspark.conversion.logs import Logs
from adspark.conversion.outcomes import Outcomes
from adspark.engine.columns import DELAY, SEEN, TIME
from adspark.errors import InputError
from adspark.ingest.draft import features, naming, profile, sections, toml
from adspark.ingest.draft.sections import Keys, Section
from adspark.ingest.source import Source, Wanted

_USUAL_WINDOW_DAYS = 30
_NEARLY_ALL = 0.95  # of the clicks: if so many convert, the others are missing or the events are mixed up
_HOW_TO_SET = "To give init a key, add --set SECTION.KEY=VALUE."


def run(spark: SparkSession, stated: dict[str, Keys]) -> str:
    if not {"path", "table"} & set(stated.get("clicks", ())):
        raise InputError(
            "Give a click log with --clicks, a log of impressions with --impressions, or a catalog table with "
            "--set clicks.table=NAME."
        )
    if stated["clicks"].get("format") == "criteo":
        Source(spark, "clicks", base.build(Config, stated, "init").clicks).read_all(Wanted())
        return "\n".join(
            [*toml.section("clicks", stated["clicks"]), "# All 17 fields are features, and c3 is the campaign.", ""]
        )
    try:
        with ExitStack() as cleanup:
            return _draft(spark, stated, cleanup)
    except InputError as error:
        raise InputError(str(error) if "--set" in str(error) else f"{error}\n{_HOW_TO_SET}") from None


def _draft(spark: SparkSession, stated: dict[str, Keys], cleanup: ExitStack) -> str:
    logs = sections.draft(spark, stated, cleanup)
    clicks = logs[0]
    spans = {each.side: each.timed().agg(F.min(TIME), F.max(TIME), F.max(SEEN)).collect()[0] for each in logs}
    window = _window_days((spans["clicks"][1] - spans["clicks"][0]) / times.DAY)
    others = {name: keys for name, keys in stated.items() if name not in ("clicks", "conversions")}
    values = others | {each.side: each.keys for each in logs}
    values["attribution"] = {"window_days": window} | others.get("attribution", {})

    # Tried as of when every window has closed. Whether the logs are whole by then is for later jobs to say.
    config = base.build(Config, values | {"checks": values.get("checks", {}) | {"missing_data": False}}, "init")
    config = windows.with_table_read(spark, config)
    last = max(span[2] for span in spans.values())
    as_of = min(last + times.span(config.window_days) + times.DAY, times.LATEST)
    trial = replace(Logs.of(spark, config.model_copy(update={"store": None}), as_of), whole_rows=True)
    found = cleanup.enter_context(outcomes.as_of(trial, as_of, start=0, end=spans["clicks"][1] + 1))
    _require_sound(found, logs)

    feature_lines = _features(clicks, found)
    lines = ["# Drafted by `adspark init` from the logs' values. Check each line marked `guess`.", *_account(found)]
    for each in logs:
        first, last, _ = spans[each.side]
        lines += ["", *toml.section(each.side, each.stated, each.guessed)]
        lines.append(f"# The times run from {times.show(first)} to {times.show(last)}.")
        if "time_zone" not in each.keys:
            lines.append('# time_zone = "America/New_York"  # for times without an offset; the default is UTC')
    lines += ["", *toml.section("attribution", others.pop("attribution", {}), {"window_days": window})]
    if config.window_days == window < _USUAL_WINDOW_DAYS:
        lines.append(f"# The log is too short to learn a window of {_USUAL_WINDOW_DAYS} days.")
    for name, keys in others.items():
        lines += ["", *toml.section(name, keys)]
    return "\n".join([*lines, "", *feature_lines, ""])


def _window_days(log_days: float) -> float:
    """A third of a short log, which leaves room to train and then to judge."""
    if log_days >= 1.5 * _USUAL_WINDOW_DAYS:
        return _USUAL_WINDOW_DAYS
    return max(round(log_days / 3), 1) if log_days >= 2 else max(round(log_days / 3, 2), 0.01)


def _require_sound(found: Outcomes, logs: list[Section]) -> None:
    kept, converted = found.statuses["clicks"]["kept"], found.statuses["conversions"]["attributed"]
    if not converted or converted > _NEARLY_ALL * kept:
        tried = "; ".join(
            f"{each.side}.{key} = {value}" for each in logs for key, value in each.guessed.items() if value
        )
        raise InputError(
            f"With the draft, {converted:,} of {kept:,} clicks convert, which can't be right. Give the whole click "
            f"log, and check the time zones and these guesses: {tried}."
        )


def _account(found: Outcomes) -> list[str]:
    lines = ["# Tried on the logs, this is what became of their rows:"]
    for side, statuses in found.statuses.items():
        counts = {name: count for name, count in statuses.items() if name != "read"}
        counts["left out by `where`"] = found.filtered.get(side, 0)
        lines.append(f"#   {side}: " + ", ".join(f"{count:,} {name}" for name, count in counts.items() if count))
    if lacking := sum(found.to_json().get("conversions_without_value", {}).values()):
        lines.append(f"#   {lacking:,} attributed conversions have no value that can be used")
    return lines


def _features(clicks: Section, found: Outcomes) -> list[str]:
    """Guesses the campaign too, which must be fit to be a feature."""
    columns = list(clicks.profile.sample)
    labelled = profile.with_keys_as_columns(found.kept_clicks())
    converted, pending = (
        profile.texts(labelled.where(test), [name for name in columns if name in labelled.columns]).reindex(
            columns=columns
        )
        for test in (F.col(DELAY).isNotNull(), F.col(DELAY).isNull())
    )
    unfit = features.unfit(clicks.profile, clicks.instants.columns, converted, pending)
    keys = {
        clicks.keys.get(key)
        for key in ("time", "user", "id", "received", "conversion_time", "conversion_value", "weight")
    }
    usable = [name for name in columns if name not in unfit and name not in keys]
    numeric = [name for name in usable if features.is_quantity(clicks.profile, name)]
    clicks.guessed["campaign"] = naming.best(usable, naming.CAMPAIGN)
    return [
        "# Keep only what is known when the click is bid on.",
        *toml.section(
            "features", {}, {"categorical": [name for name in usable if name not in numeric], "numeric": numeric}
        ),
        '# crosses = [["campaign", "device"]]',
        *(f"# Left out {toml.spelt(name)}: {reason}." for name, reason in unfit.items() if name not in keys),
    ]
