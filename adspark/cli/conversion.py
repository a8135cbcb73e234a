"""The conversion commands."""

import logging
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

import typer

from adspark.cli.common import (
    AsOf,
    ConfigPath,
    ModelPath,
    Out,
    WarmStart,
    app,
    hide_passes,
    number,
    print_table,
    time_option,
)

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from adspark.config.conversion import Config

PANEL = "Conversion rates"
Start = Annotated[int, time_option("--from", "The first click time, included.")]
End = Annotated[int, time_option("--to", "The end of the range, not included.")]


def begin(path: str, store: str | None = None) -> tuple["SparkSession", "Config"]:
    """The config comes first, so that a mistake in it is reported before Spark starts. The jobs' libraries are imported
    while it does."""
    from adspark.config import base, conversion, logs
    from adspark.engine import session

    config = base.load(conversion.Config, path)
    if store and not config.store:
        config = config.model_copy(update={"store": logs.Store(path=store)})
    with ThreadPoolExecutor() as meanwhile:
        meanwhile.submit(import_module, "adspark.conversion.history")
        spark = session.for_job(config.paths)
    from adspark.conversion import windows

    return spark, windows.with_table_read(spark, config)


@app.command(rich_help_panel=PANEL)
def attribute(config: ConfigPath, as_of: AsOf, out: Out) -> None:
    """Give each conversion to its last click, and account for every row."""
    spark, settings = begin(config)
    from adspark.conversion.jobs import attribute

    summary = attribute.run(spark, settings, as_of, out)
    sides = [summary["clicks"], summary["conversions"]]
    statuses = dict.fromkeys(["read", "kept", *sides[1]])
    rows = [[status, *(f"{side[status]:,}" if status in side else "" for side in sides)] for status in statuses]
    if any(summary["filtered"].values()):
        rows.insert(
            0, ["left out by where", *(f"{summary['filtered'].get(side, 0):,}" for side in ("clicks", "conversions"))]
        )
    header = ["", "clicks", "conversions"]
    if "value" in summary:
        header.append("their value")
        rows = [[*row, number(summary["value"][row[0]], ",.2f") if row[0] in summary["value"] else ""] for row in rows]
    print_table(header, rows)
    if "refunds" in summary:
        amounts = summary.get("refund_value")
        rows = [
            [status, f"{count:,}", number(amounts[status], ",.2f") if amounts else ""]
            for status, count in summary["refunds"].items()
        ]
        print()
        print_table(["", "refunds", "their amounts" if amounts else ""], rows)
        net = summary["totals"]
        print(
            f"\nNet of refunds: {net['net_conversions']:,.0f} conversions"
            + (f", worth {net['net_value']:,.2f}." if "net_value" in net else ".")
        )


@app.command(rich_help_panel=PANEL)
def train(
    config: ConfigPath,
    as_of: AsOf,
    out: Out,
    method: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Such as naive: see docs/methods.md. Default: the config's."),
    ] = None,
    warm_start: WarmStart = None,
) -> None:
    """Fit a model to the raw logs as they stood at the cut-off."""
    spark, settings = begin(config)
    from adspark.conversion import models
    from adspark.conversion.jobs import train
    from adspark.engine.location import Location
    from adspark.release import registry

    if warm_start and registry.is_empty(Location(spark, warm_start)):
        logging.getLogger(__name__).info("%s does not exist or holds no model yet, so the fit starts cold.", warm_start)
        warm_start = None
    start = models.read(spark, warm_start) if warm_start else None
    model = train.run(spark, settings.with_training(method=method or settings.training.method), as_of, out, start)
    print(f"Saved {model.method} to {out}: {model.fit.clicks:,} clicks, {model.fit.passes} passes.")
    if model.learned:
        print("\nWhat it learned of each field, as standard deviations in log-odds:\n")
        rows = [[each.name, number(each.spread, ".3f"), number(each.daily_drift)] for each in model.learned]
        print_table(["field", "between its values", "drift in a day"], rows)


@app.command(rich_help_panel=PANEL)
def predict(
    config: ConfigPath,
    model: ModelPath,
    start: Start,
    end: End,
    out: Out,
    path: Annotated[str | None, typer.Option("--input", metavar="PATH", help="Clicks other than the config's.")] = None,
) -> None:
    """Score clicks with all that the model predicts, and their eCPM if the config has [bidding]."""
    spark, settings = begin(config)
    from adspark.conversion import models
    from adspark.conversion.jobs import predict

    summary = predict.run(spark, settings, models.read(spark, model), start, end, out, path)
    print(f"Scored {summary['clicks']:,} clicks: {out}/predictions")


@app.command(rich_help_panel=PANEL)
def evaluate(config: ConfigPath, model: ModelPath, start: Start, end: End, as_of: AsOf, out: Out) -> None:
    """Judge a model on later clicks whose window has closed."""
    spark, settings = begin(config)
    from adspark.conversion import models
    from adspark.conversion.jobs import evaluate

    print_evaluations([evaluate.run(spark, settings, models.read(spark, model), start, end, as_of, out)])
    print(f"\nReport: {out}/report.html")


def print_evaluations(results: list[dict[str, Any]]) -> None:
    rows = [
        [m["method"], f"{m['clicks']:,}", number(m["log_loss"]), number(m["calibration"], ".3f"), number(m["auc"])]
        for m in results
    ]
    print_table(["method", "clicks", "log loss", "predicted ÷ actual", "AUC"], rows)
    _print_sales({m["method"]: m for m in results})


def _print_sales(results: dict[str, dict[str, Any]]) -> None:
    for title in ("revenue", "net_conversions"):
        cells = {name: result[title] for name, result in results.items() if title in result}
        rows = [
            [name, number(cell["tweedie_deviance"]), number(cell["calibration"], ".3f")] for name, cell in cells.items()
        ]
        if rows:
            print()
            print_table([title.replace("_", " "), "Tweedie deviance", "predicted ÷ actual"], rows)


@app.command(rich_help_panel=PANEL)
def backtest(
    config: ConfigPath,
    start: Annotated[int, time_option("--from", "The first test day.")],
    days: Annotated[int, typer.Option(min=1, max=366, metavar="N", help="The number of test days.")],
    as_of: AsOf,
    out: Out,
    methods: Annotated[
        str,
        typer.Option(
            metavar="A,B",
            help="Default: all but dfm-em, or the config's with --compare. naive and oracle are always added.",
        ),
    ] = "",
    protocol: Annotated[
        str, typer.Option(metavar="NAME", help="`paper` is Chapelle's experiment: 21 days, no decay, six methods.")
    ] = "default",
    compare: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Another config, with other features or training.")
    ] = None,
    features: Annotated[bool, typer.Option(help="Find what each feature adds, and try further crosses.")] = True,
) -> None:
    """Compare methods, configs and features: train each as of every test morning, and score that day."""
    spark, settings = begin(config)
    from adspark.conversion.jobs import backtest
    from adspark.report.conversion import backtest_verdict, feature_verdict

    hide_passes()
    names, others = methods.replace(",", " ").split(), {path: begin(path)[1] for path in compare or []}
    measured = backtest.run(spark, settings, start, days, as_of, out, names, protocol, others, features)
    results = dict(sorted(measured["methods"].items(), key=lambda item: item[1]["overall"]["log_loss"] or 0))
    tested = results["naive"]
    parts = ["overall", "recent"] if tested["recent"]["conversions"] else ["overall"]
    rows = [[name, *(text for part in parts for text in _figures(result[part]))] for name, result in results.items()]
    header = ["log loss", "predicted\n÷ actual", "gap\nclosed"]
    print_table(["method", *header, *(["recent:\nlog loss", *header[1:]] if "recent" in parts else [])], rows)
    _print_sales(results)
    for key, title in [("in_use", "feature"), ("new_crosses", "further cross")]:
        if entries := measured["features"] and measured["features"][key]:
            rows = [
                [" × ".join(each["fields"]), f"{each['gain']:+.5f} ± {each['gain_ci95']:.5f}", feature_verdict(each)]
                for each in entries
            ]
            print()
            print_table([title, "log loss saved", ""], rows)
    size = f"On {tested['overall']['clicks']:,} clicks with {tested['overall']['conversions']:,.0f} conversions:"
    print("", size, *backtest_verdict(measured), f"Report: {out}/report.html", sep="\n")


def _figures(cell: dict[str, Any]) -> list[str]:
    gap = "unclear" if (cell["gap_closed_ci95"] or 0) > 1 else number(cell["gap_closed"], ".0%")
    return [number(cell["log_loss"]), number(cell["calibration"], ".3f"), gap]


@app.command(rich_help_panel=PANEL)
def forecast(config: ConfigPath, model: ModelPath, as_of: AsOf, out: Out) -> None:
    """Estimate the conversions still to come from clicks whose window is open."""
    spark, settings = begin(config)
    from adspark.conversion import models
    from adspark.conversion.jobs import forecast

    total = forecast.run(spark, settings, models.read(spark, model), as_of, out)
    print(
        f"{total['observed']:,.0f} conversions seen, and {total['pending']:,.0f} still to come "
        f"({total['level']:.0%} interval: {total['pending_low']:,.0f} to {total['pending_high']:,.0f}).\n"
        f"By campaign and click day: {out}/forecast"
    )
    if "value_pending" in total:
        print(
            f"Revenue of {total['value_observed']:,.0f} seen, and {total['value_pending']:,.0f} still to come "
            f"({total['value_pending_low']:,.0f} to {total['value_pending_high']:,.0f}).\n"
            f"By advertiser: {out}/advertiser_sales"
        )
