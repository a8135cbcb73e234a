"""The placement commands."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from adspark.cli.common import ModelPath, Out, app, number, print_table, time_option
from adspark.errors import InputError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from adspark.config.placement import Config

commands = typer.Typer(no_args_is_help=True, help="Learn which ad to show, and judge the policy.")
app.add_typer(commands, name="placement", rich_help_panel="Ad placement")

Input = Annotated[
    str | None,
    typer.Option("--input", metavar="PATH", help="Challenge text, or a table. Default: the config's."),
]
OptionalConfig = Annotated[str | None, typer.Option("--config", metavar="FILE", help="A placement config.")]
OptionalAsOf = Annotated[int | None, time_option("--as-of", "The cut-off, for a log with times.")]


def _begin(path: str | None, log: str | None) -> tuple["SparkSession", "Config | None"]:
    from adspark.config import base, placement
    from adspark.engine import session
    from adspark.placement import logs

    config = base.load(placement.Config, path) if path else None
    return session.for_job(logs.paths(config, log)), config


@commands.command()
def train(
    out: Out,
    path: Input = None,
    config: OptionalConfig = None,
    resume: Annotated[
        str | None, typer.Option("--resume", "--warm-start", metavar="MODEL", help="Go on from this model.")
    ] = None,
    registry: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="For a nightly run: go on from the night before, if the log has times."),
    ] = None,
    as_of: OptionalAsOf = None,
) -> None:
    """Fit an FTRL ensemble to the displayed candidates."""
    from adspark.engine.location import Location
    from adspark.placement import logs as log
    from adspark.placement.jobs import train
    from adspark.release.registry import Registry
    from adspark.serving.placement import PlacementModel

    spark, settings = _begin(config, path)
    start = log.read_model(spark, resume) if resume else None
    if registry:
        if resume or as_of is None:
            raise InputError("--registry needs --as-of, and takes the place of --resume.")
        if settings and settings.input.time and not settings.training.hold_out:
            raise InputError("With training.hold_out = false, the gate would have nothing to judge on. Leave it out.")
        earlier = Registry(Location(spark, registry)).latest_before(as_of, PlacementModel.KIND)
        start = train.to_go_on_from(PlacementModel.from_artifact(earlier) if earlier else None, settings)
    model = train.run(spark, settings, path, out, start, as_of)
    print(f"Saved to {out}: {model.fit.sets:,} sets, {len(model.ensemble.buckets):,} features with a weight.")


@commands.command()
def tune(
    model: ModelPath, out: Out, path: Input = None, config: OptionalConfig = None, as_of: OptionalAsOf = None
) -> None:
    """Choose the policy's scale, shift and bonus on sets that the model has not seen."""
    from adspark.placement import logs as log
    from adspark.placement.jobs import tune

    spark, settings = _begin(config, path)
    tuned = tune.run(spark, settings, path, log.read_model(spark, model), out, as_of)
    tuning = tuned.tuning
    if tuning is None:
        print("The policy is unchanged.")
        return
    rows = [
        [name, *(f"{value:,g}" for value in (policy.scale, policy.shift, policy.bonus)), number(ips, ".5f")]
        for name, policy, ips in [
            ("before", tuning.before, tuning.ips_before),
            ("after", tuned.policy, tuning.ips_after),
        ]
    ]
    print_table(["", "scale", "shift", "bonus", "IPS"], rows)
    if tuned.policy == tuning.before:
        print(f"\nNo setting was clearly better on {tuning.tuning_sets:,} sets, so the policy is unchanged.")
    else:
        gain = f"{tuning.gain:+.5f} ± {tuning.gain_ci99:.5f}"
        print(f"\nOn {tuning.test_sets:,} sets not used for tuning, IPS changes by {gain} (99%).")


@commands.command()
def rank(
    model: ModelPath,
    out: Out,
    path: Input = None,
    config: OptionalConfig = None,
    conversion_model: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Rank by money, with this model.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="With a catalogue: the items kept for each row.")] = 10,
) -> None:
    """Give each candidate its score, its chance of being chosen, and a click probability to bid on."""
    from adspark.conversion import models
    from adspark.placement import logs as log
    from adspark.placement.jobs import rank

    spark, settings = _begin(config, path)
    conversions = models.read(spark, conversion_model) if conversion_model else None
    summary = rank.run(spark, settings, path, log.read_model(spark, model), out, conversions, top)
    print(f"Ranked {summary['candidates']:,} candidates in {summary['sets']:,} sets: {out}/scores")


@commands.command()
def evaluate(
    out: Out,
    path: Input = None,
    model: Annotated[str | None, typer.Option(metavar="MODEL", help="A model's folder, or a registry.")] = None,
    predictions: Annotated[str | None, typer.Option(metavar="FILE", help="The challenge's prediction file.")] = None,
    config: OptionalConfig = None,
    all_sets: Annotated[bool, typer.Option("--all-sets", help="Include sets that the model was trained on.")] = False,
    as_of: OptionalAsOf = None,
) -> None:
    """Estimate a policy's click rate from the log, beside the logging and the uniform policy."""
    from adspark.placement import logs as log
    from adspark.placement.jobs import evaluate

    spark, settings = _begin(config, path)
    loaded = log.read_model(spark, model) if model else None
    print_policies(evaluate.run(spark, settings, path, out, loaded, predictions, all_sets, as_of=as_of))
    print(f"Report: {out}/report.html")


def print_policies(measured: dict[str, Any]) -> None:
    rows = [
        [
            name,
            *(_with_interval(cell, key) for key in ("ips", "snips")),
            number(cell["mean_weight"], ".3f"),
            f"{cell['effective_sample_size']:,.0f}",
        ]
        for name, cell in measured["policies"].items()
    ]
    print(*measured["verdict"], "", sep="\n")
    print_table(["", "IPS (99% interval)", "SNIPS (99% interval)", "mean weight", "effective sets"], rows)


def _with_interval(cell: dict[str, Any], key: str) -> str:
    value, low, high = (number(cell[f"{key}{end}"], ".5f") for end in ("", "_low", "_high"))
    return value if cell[key] is None else f"{value} ({low} to {high})"
