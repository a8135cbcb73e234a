"""The reports of `nightly` and `diff`, and the sentences that open them."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from matplotlib.dates import AutoDateLocator, DateFormatter

from adspark.report.page import COLOURS, image, new_plot, render

BIDS = {
    "p_conversion": "chance of converting",
    "expected_conversions": "expected conversions",
    "expected_value": "expected revenue",
}
_HELD = "These days are left out of training, so the bid holds."
_VALUES_HELD = "These days' values are left out of training, so the bid holds."


class Advice(NamedTuple):
    cause: str
    effect: str
    cure: str


_REAL_QUIET = "If there really were no more sales, list the days under checks.quiet in the config."
ADVICE = {  # by the incident's kind
    "silence": Advice(
        "Clicks go on, but conversions have stopped. Most likely the conversion tag is dead, or files are missing.",
        _HELD,
        f"Check the tag, and the export of conversions. {_REAL_QUIET}",
    ),
    "shortfall": Advice(
        "Conversions fell on one day, for old and new clicks alike. Most likely the tag fires only some of the time.",
        _HELD,
        f"Check that the tag is on every page and device, and that the files are whole. {_REAL_QUIET}",
    ),
    "unmatched": Advice(
        "Conversions still arrive, but they match no click. Most likely the user ids have changed in one log.",
        _HELD,
        "Compare the ids in the two logs. `adspark trace` shows what became of one user's rows.",
    ),
    "late start": Advice(
        "The conversions begin later than the clicks.", _HELD, "Nothing, unless the earlier files can be found."
    ),
    "not uploaded": Advice("Conversions arrive late or in batches.", _HELD, "Nothing: they are used once they arrive."),
    "overdue": Advice("A regular upload of conversions has not come.", _HELD, "Ask for the missing upload."),
    "time zone": Advice(
        "Conversions come a fixed time before their clicks, so they are in another time zone.",
        _HELD,
        "Have their times exported with an offset, or in the zone that the config names.",
    ),
    "copies": Advice("Some clicks were exported twice.", _HELD, "Remove the copies, or name an id in clicks.id."),
    "unit": Advice(
        "The orders' values have changed scale, as when they turn into cents.",
        _VALUES_HELD,
        "Mend the export. If the new unit is meant, list it under checks.new_units.",
    ),
    "old unit": Advice("The config says that the unit changed.", _VALUES_HELD, "Nothing."),
    "no conversions": Advice(
        "There has never been a conversion. The tag may not be installed.",
        "The clicks are learned as they are, so the bid is near zero.",
        "Check that the tag is installed.",
    ),
    "refunds stopped": Advice(
        "The log of refunds has stopped.", "Refunds count as unknown since then.", "Check the export of refunds."
    ),
    "stated": Advice(
        "The config lists these days under checks.broken.", _HELD, "Give the stretch an end once it's over."
    ),
}


def night(summary: dict[str, Any], limits: dict[str, float]) -> str:
    """`limits` are the gate's."""
    pictures = [
        each | {"plot": _seen_against_expected(each), "bid_change": _bid_change(summary["bids"], each["unit"])}
        for each in summary["timelines"]
    ]
    explained = {incident["message"] for each in pictures for incident in each["incidents"]}
    return render(
        "night.html",
        s=summary,
        limits=limits,
        action=action(summary),
        headline=headline(summary),
        pictures=pictures,
        others=[incident for incident in summary["incidents"] if incident["message"] not in explained],
        advice=ADVICE,
        bids=BIDS,
    )


def diff(measured: dict[str, Any]) -> str:
    return render("diff.html", m=measured, verdict=diff_verdict(measured), bids=BIDS)


def must_act(summary: dict[str, Any]) -> bool:
    return bool(summary["objections"] or summary["alarms"])


def action(summary: dict[str, Any]) -> str:
    return "Someone must act." if must_act(summary) else "Nobody needs to act."


def headline(summary: dict[str, Any]) -> str:
    current, alarms = summary["current_model"], len(summary["alarms"])
    staying = f"{current} stays current" if current else "the registry stays empty"
    if summary["published"]:
        model = f"Published {current}."
    elif summary["objections"]:
        model = f"{'The new model was refused' if summary['fit'] else 'No model could be fitted'}, and {staying}."
    else:
        model = f"The new model was passed over, and {staying}. {summary['passed_over']}"
    return f"{model} " + (
        "No alarm." if not alarms else "There is an alarm." if alarms == 1 else f"There are {alarms:,} alarms."
    )


def diff_verdict(measured: dict[str, Any]) -> list[str]:
    lines = [f"Over all clicks, bids moved by {measured['change']:+.1%}."]
    for level in ("advertiser", "campaign"):
        for group in (group for group in measured[f"{level}s"][:1] if group["causes"]):
            lines.append(
                f"The change that matters most among {level}s is {group['change']:+.1%}, for "
                f"{group[level][:80] or '(none)'}. Its largest part comes from {group['causes'][0]['cause']}."
            )
    return lines


def _bid_change(bids: dict[str, Any] | None, unit: str | None) -> float | None:
    if bids is None:
        return None
    if unit is None:
        return bids["change"]
    level = "advertiser" if bids["advertisers"] else "campaign"
    return next((group["change"] for group in bids[f"{level}s"] if group[level] == unit), None)


def _seen_against_expected(timeline: dict[str, Any]) -> str:
    axes = new_plot("", "Conversions a day", size=(5.6, 2.7))
    days: Any = [datetime.fromisoformat(day[:10]) for day in timeline["days"]]
    axes.bar(days, timeline["seen"], 0.8, color=COLOURS[0], label="seen")
    axes.plot(days, timeline["expected"], color="#24292f", linewidth=1.3, label="expected from the clicks")
    if any(incident["kind"] == "unmatched" for incident in timeline["incidents"]):
        axes.plot(days, timeline["unmatched"], color=COLOURS[1], label="matched no click")
    half_a_day = timedelta(hours=12)
    for number, incident in enumerate(timeline["incidents"]):
        end = datetime.fromisoformat(incident["to"][:10]) if incident["to"] else days[-1] + 2 * half_a_day
        span: Any = (datetime.fromisoformat(incident["from"][:10]) - half_a_day, end - half_a_day)
        axes.axvspan(*span, color="#cf222e", alpha=0.12, linewidth=0, label=None if number else "incident")
    shown: Any = (days[0] - half_a_day, days[-1] + half_a_day)
    axes.set(xlim=shown, ylim=(0, 1.35 * max(*timeline["seen"], *timeline["expected"], *timeline["unmatched"], 1)))
    axes.xaxis.set(major_locator=AutoDateLocator(minticks=2, maxticks=7), major_formatter=DateFormatter("%b %d"))
    return image(axes, loc="upper left", ncols=4, columnspacing=1)
