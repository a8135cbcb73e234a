"""The commands that keep a model running: releases, early warning, and explaining a prediction."""

import json
import logging
from typing import Annotated, Any

import typer

from adspark.cli.common import AsOf, ConfigPath, ModelPath, Out, app, hide_passes, print_table, printable
from adspark.cli.conversion import begin
from adspark.errors import InputError

PANEL = "Operations"
_GROUPS_SHOWN = 5
RegistryPath = Annotated[str, typer.Option("--registry", metavar="DIR", help="The folder of published models.")]
StorePath = Annotated[str | None, typer.Option("--store", metavar="DIR", help="A store, if the config names none.")]


@app.command(rich_help_panel=PANEL)
def nightly(config: ConfigPath, as_of: AsOf, registry: RegistryPath, out: Out, store: StorePath = None) -> None:
    """A whole night: ingest, monitor the live model, train, gate, publish and forecast."""
    spark, settings = begin(config, store)
    from adspark import nightly
    from adspark.report.night import headline

    hide_passes()
    print(headline(nightly.run(spark, settings, as_of, registry, out)))
    print(f"Report: {out}/report.html")


@app.command(rich_help_panel=PANEL)
def ingest(config: ConfigPath, as_of: AsOf, store: StorePath = None) -> None:
    """Bring the store up to date with the raw logs."""
    spark, settings = begin(config, store)
    from adspark.conversion.jobs import ingest

    summary = ingest.run(spark, settings, as_of)
    if not summary:
        print("The logs are catalog tables, which are read in place. There is nothing to store.")
        return
    names = next(iter(summary.values()))
    print_table(
        ["", *summary], [[name.replace("_", " "), *(f"{log[name]:,}" for log in summary.values())] for name in names]
    )


@app.command(rich_help_panel=PANEL)
def publish(
    model: ModelPath,
    registry: RegistryPath,
    config: Annotated[str | None, typer.Option(metavar="FILE", help="The config whose logs it is checked on.")] = None,
    path: Annotated[str | None, typer.Option("--input", metavar="PATH", help="A policy's log to check on.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Skip the gate, for a change that is intended.")] = False,
    if_newer: Annotated[
        bool, typer.Option("--if-newer", help="Succeed, without publishing, if it is outdated or was rolled back.")
    ] = False,
) -> None:
    """Check a model against the current one, then make it current."""
    from adspark.engine import session
    from adspark.release import jobs

    print(f"Current model: {jobs.publish(session.for_job(), config, model, registry, path, force, if_newer)}")


@app.command(rich_help_panel=PANEL)
def rollback(registry: RegistryPath) -> None:
    """Make the previous model current."""
    from adspark.engine import session
    from adspark.release import jobs

    print(f"Current model: {jobs.rollback(session.for_job(), registry)}")


@app.command(rich_help_panel=PANEL)
def prune(
    registry: RegistryPath,
    keep: Annotated[int, typer.Option(min=0, metavar="N", help="How many of the latest models stay.")],
) -> None:
    """Delete old models. The current one, and the one that a rollback would bring back, always stay."""
    from adspark.engine import session
    from adspark.release import jobs

    deleted = jobs.prune(session.for_job(), registry, keep)
    print("\n".join(f"Deleted {name}" for name in deleted) or "Nothing to delete.")


@app.command(rich_help_panel=PANEL)
def monitor(config: ConfigPath, model: ModelPath, as_of: AsOf, out: Out) -> None:
    """Look for broken tags, falling conversions and changed features."""
    spark, settings = begin(config)
    from adspark.conversion import models
    from adspark.conversion.jobs import monitor

    measured = monitor.run(spark, settings, models.read(spark, model), as_of, out)
    if level := measured.get("level"):
        print(
            f"The latest clicks have {level['seen']:,.0f} conversions, and the model expects {level['expected']:,.0f}."
        )
        print(f"Tested {len(measured['advertisers']):,} advertisers and {len(measured['campaigns']):,} campaigns.")
    print("No alarm.")


@app.command(rich_help_panel=PANEL)
def diff(
    config: ConfigPath,
    model: ModelPath,
    against: Annotated[str, typer.Option(metavar="MODEL", help="The earlier model: a folder, or a registry.")],
    as_of: AsOf,
    out: Out,
) -> None:
    """Show whose bids differ between two models, and which features moved them."""
    spark, settings = begin(config)
    from adspark.conversion import models
    from adspark.conversion.jobs import diff
    from adspark.report.night import diff_verdict

    pair = models.read(spark, model), models.read(spark, against)
    measured = diff.run(spark, settings, pair, (model, against), as_of, out)
    print(*map(printable, diff_verdict(measured)), sep="\n")
    for level in (level for level in ("advertiser", "campaign") if measured[f"{level}s"]):
        rows = [
            [group[level], f"{group['change']:+.1%}", *(each["cause"] for each in group["causes"][:1])]
            for group in measured[f"{level}s"][:_GROUPS_SHOWN]
        ]
        print()
        print_table([level, "change", "largest cause"], rows)
    print(f"\nReport: {out}/report.html")


@app.command(rich_help_panel=PANEL)
def trace(
    config: ConfigPath, as_of: AsOf, user: Annotated[str, typer.Option(metavar="ID", help="As the logs write it.")]
) -> None:
    """Show one user's clicks and conversions, and what became of each."""
    spark, settings = begin(config)
    from adspark.conversion.jobs import trace

    events = trace.run(spark, settings, as_of, user)
    if len(events) == trace.MOST_EVENTS:
        print(f"These are the latest {len(events):,} events.")
    for event in events:
        details = {"advertiser": event.advertiser, "campaign": event.campaign, "id": event.id}
        details["value"] = "" if event.value is None else f"{event.value:,.2f}"
        described = ", ".join(f"{name} {text}" for name, text in details.items() if text)
        print(printable(f"{event.time or '(no time)':20}  {event.kind:10}  {described}".replace("\n", " ")).rstrip())
        print(printable(f"{'':34}{event.fate}"))


@app.command(rich_help_panel=PANEL)
def explain(
    model: ModelPath,
    row: Annotated[str, typer.Option(metavar="JSON", help='One click or candidate, such as {"device": "phone"}.')],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Show each feature's share of one prediction. Starts no Spark."""
    from adspark.serving import load

    try:
        values = json.loads(row)
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise InputError('--row is not a JSON object. Write it as \'{"campaign_id": "c7", "visits": 3}\'.')
    loaded = load(model)
    for finding in loaded.check(values):
        logging.getLogger(__name__).warning("%s", finding)
    explained = loaded.explain(values)
    if as_json:
        print(json.dumps(explained, indent=2, ensure_ascii=False))
        return
    rows = [[_token_name(token), f"{token['weight']:+.4f}", f"{token['share']:.1%}"] for token in explained["tokens"]]
    print_table(["feature", "log-odds", "share"], [["(intercept)", f"{explained['intercept']:+.4f}", ""], *rows])
    if abs(explained["correction"] - 1) > 1e-6:
        print(f"\nThe method's correction multiplies the probability by {explained['correction']:.4f}.")
    name = "p_click" if "p_click" in explained else "p_conversion"
    print(f"\n{name} = {explained[name]:.6f}")


def _token_name(token: dict[str, Any]) -> str:
    values = (given if hashed else "(missing)" for given, hashed in zip(token["given"], token["values"], strict=True))
    name = " × ".join(f"{field}={value}" for field, value in zip(token["fields"], values, strict=True))
    return name if token["seen"] else f"{name} (never seen)"
