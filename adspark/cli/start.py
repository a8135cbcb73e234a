"""The commands for a first hour: the demo, the simulators, and a drafted config."""

import logging
from typing import Annotated

import typer

from adspark import times
from adspark.cli.common import Out, Seed, app, simulate
from adspark.cli.conversion import print_evaluations
from adspark.cli.placement import print_policies

PANEL = "Getting started"
ClicksPerDay = Annotated[int, typer.Option(min=100, max=10**9, help="The size of the click log.")]


@app.command(rich_help_panel=PANEL)
def demo(
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Default: demo, or placement-demo.")] = None,
    placement: Annotated[bool, typer.Option("--placement", help="Learn and judge a placement policy instead.")] = False,
    clicks_per_day: ClicksPerDay = 5000,
) -> None:
    """Simulate logs, train on them, and run a night in which a tag has died."""
    from adspark import demo
    from adspark.engine import session
    from adspark.report.night import headline

    logging.getLogger("adspark").setLevel(logging.ERROR)  # its own steps are shown, and not those of each job
    demo.log.setLevel(logging.INFO)
    if placement:
        out = out or "placement-demo"
        print_policies(demo.placement(session.for_job(), out))
        print(f"\nThe logs are simulated. Report: {out}/evaluation/report.html")
        return
    out = out or "demo"
    shown = demo.conversions(session.for_job(), out, clicks_per_day)
    print("\nTrained while conversions were still arriving, and judged once they had all come:\n")
    print_evaluations(shown.evaluations)
    print("\nThen a tag died, and the next night said:\n", headline(shown.night), *shown.night["alarms"], sep="\n")
    print(f"\nThe logs are simulated. Open the night's report: {out}/night/report.html")


@app.command(rich_help_panel=PANEL)
def init(
    clicks: Annotated[str | None, typer.Option(metavar="PATH", help="The click log: a file, folder or glob.")] = None,
    conversions: Annotated[str | None, typer.Option(metavar="PATH", help="Leave out if one log has both.")] = None,
    impressions: Annotated[
        str | None, typer.Option(metavar="PATH", help="For placement: a row for each impression.")
    ] = None,
    catalogue: Annotated[str | None, typer.Option(metavar="PATH", help="The items that the impressions show.")] = None,
    file_format: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help="Such as csv or criteo. Default: by file name.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Of text files. Default: UTF-8.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="SECTION.KEY=VALUE", help="A key that it is not to guess.")
    ] = None,
) -> None:
    """Print a commented config, drafted from the logs' values and tried on them."""
    from adspark.conversion.jobs import init
    from adspark.engine import session
    from adspark.ingest.draft import toml
    from adspark.placement.jobs import init as init_placement

    paths = {"clicks": clicks, "conversions": conversions, "input": impressions, "catalogue": catalogue}
    spark = session.for_job([path for path in paths.values() if path])
    stated = toml.stated_keys(spark, paths, {"format": file_format, "encoding": encoding}, settings or [])
    print((init_placement if {"input", "catalogue"} & set(stated) else init).run(spark, stated), end="")


@simulate.command("conversions")
def simulate_conversions(
    out: Out,
    seed: Seed = 0,
    days: Annotated[int, typer.Option(min=1, max=1000, help="Days of clicks, from 2025-01-01.")] = 60,
    clicks_per_day: ClicksPerDay = 25_000,
    rate: Annotated[float, typer.Option(min=0.001, max=0.8, help="The share of clicks that convert.")] = 0.22,
    delay_scale: Annotated[float, typer.Option(min=0.01, max=100, help="Stretches or shrinks the delays.")] = 1.0,
    drift: Annotated[float, typer.Option(min=0, max=20, help="How fast the campaigns' rates wander.")] = 1.0,
    wide: Annotated[bool, typer.Option("--wide", help="32 tokens a click, like Chapelle's data, not 11.")] = False,
    values: Annotated[bool, typer.Option("--values", help="Orders have values, larger the later they come.")] = False,
    every: Annotated[bool, typer.Option("--every", help="More repeat orders, and a config that counts them.")] = False,
    refunds: Annotated[bool, typer.Option("--refunds", help="A log of refunds.")] = False,
    windows: Annotated[bool, typer.Option("--windows", help="Some advertisers have a window of 1 or 7 days.")] = False,
    incident: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND:WHO:FIRST:END", help="Such as dead-tag:a90:46, in days. See docs/incidents.md."),
    ] = None,
) -> None:
    """Clicks and their delayed conversions."""
    from adspark.engine import session
    from adspark.simulate import conversion_world, conversions
    from adspark.simulate.incidents import Incident
    from adspark.simulate.shop import Shop

    world = conversion_world.World(seed, days, clicks_per_day, rate, delay_scale, drift, wide)
    shop = Shop(values, every, refunds, windows)
    injected = [Incident.parse(text) for text in incident or []]
    conversions.run(session.for_job(), world, out, injected, shop if shop != Shop() else None)
    first, end = (times.show(conversion_world.START + day * times.DAY) for day in (0, days))
    print(f"Wrote {days * clicks_per_day:,} clicks from {first} to {end}. Config: {out}/config.toml")


@simulate.command("placements")
def simulate_placements(
    out: Out,
    seed: Seed = 0,
    sets: Annotated[int, typer.Option(min=1, max=10**10, help="Candidate sets, of about 12 each.")] = 100_000,
    first_set: Annotated[int, typer.Option(min=0, help="The first set's id: later ids are more of one world.")] = 0,
    table: Annotated[bool, typer.Option("--table", help="Write a Parquet table, not the challenge's text.")] = False,
) -> None:
    """Candidate sets, logged by a stochastic policy that keeps a tenth of the non-clicks."""
    from adspark.engine import session
    from adspark.simulate import placement_world, placements

    summary = placements.run(session.for_job(), placement_world.World(seed, sets, first_set), out, table)
    print(f"Wrote {sets:,} sets to {out}/log. The logging policy's true click rate is {summary['logging_value']:.5f}.")


@simulate.command("impressions")
def simulate_impressions(
    out: Out,
    seed: Seed = 0,
    days: Annotated[int, typer.Option(min=1, max=1000, help="Days of impressions, from 2025-01-01.")] = 7,
    impressions_per_day: Annotated[int, typer.Option(min=100, max=10**7)] = 20_000,
) -> None:
    """Impressions of ads that come and go, chosen at random, with their catalogue."""
    from adspark.engine import session
    from adspark.simulate import ad_world, placements

    placements.of_impressions(session.for_job(), ad_world.World(seed, impressions_per_day), days, out)
    print(f"Wrote {days * impressions_per_day:,} impressions. Config: {out}/config.toml")
