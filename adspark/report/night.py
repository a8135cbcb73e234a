"""The report of `nightly`."""

from typing import Any

from adspark.report.page import render


def night(summary: dict[str, Any]) -> str:
    return render("night.html", s=summary, verdict=[headline(summary), *summary["objections"], *summary["alarms"]])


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
