"""The training methods. Each turns clicks into examples for the shared trainer; none touches Spark."""

from collections.abc import Callable
from typing import NamedTuple

from adspark.config.conversion import Config
from adspark.conversion.methods import baselines, counterfactual, dfm
from adspark.conversion.methods.fitter import Fitter, Trained
from adspark.errors import InputError, nearest


def _nothing(config: Config) -> float:
    return 0.0


def _window(config: Config) -> float:
    return config.window_days


def _tau(config: Config) -> float:
    return config.tau_days


class Method(NamedTuple):
    train: Callable[[Fitter], Trained]
    description: str  # follows its name in a report
    lag_days: Callable[[Config], float] = _nothing  # how far before the cut-off its oldest history ends
    needs_whole_window: bool = False
    learns_around_gaps: bool = False
    sees_future: bool = False
    # One that is wrong about young clicks would learn its error as a change in the rate. It weighs by recency instead.
    can_drift: bool = True
    can_learn_priors: bool = True
    takes_windows: bool = False  # one for each advertiser

    def drifts(self, config: Config) -> bool:
        return self.can_drift and config.training.half_life_days is None

    def learns_l2(self, config: Config) -> bool:
        return self.can_learn_priors and config.training.l2 is None

    def reach_days(self, config: Config) -> float:
        """The age of the oldest click that it can use."""
        return config.history_days + self.lag_days(config)

    def least_days(self, config: Config) -> float:
        """The age that the oldest click must have."""
        if lag := self.lag_days(config):
            return lag + min(config.history_days, config.window_days / 10)
        return config.window_days if self.needs_whole_window else 0.0


METHODS = {
    "dfm": Method(
        dfm.bucketed,
        "learns the rate and a bucketed delay together",
        needs_whole_window=True,
        learns_around_gaps=True,
        takes_windows=True,
    ),
    "dfm-exponential": Method(dfm.exponential, "learns the rate and an exponential delay together", can_drift=False),
    "dfm-em": Method(
        dfm.exponential_by_em, "fits the exponential model by EM", can_drift=False, can_learn_priors=False
    ),
    "naive": Method(baselines.naive, "takes pending clicks for failures", can_drift=False, takes_windows=True),
    "shifted": Method(baselines.shifted, "uses only clicks whose window has closed", _window, takes_windows=True),
    "rescale": Method(
        baselines.rescale, "divides naive by the share of conversions seen so far", _window, can_drift=False
    ),
    "stc": Method(baselines.short_term, "divides the first day's rate by that day's share", _window),
    "ulc": Method(counterfactual.ulc, "gives pending clicks soft labels", _tau),
    "fsiw": Method(counterfactual.fsiw, "weights clicks by how far their labels can be trusted", _tau),
    "constant": Method(
        dfm.constant,
        "is dfm without features: one rate for all",
        needs_whole_window=True,
        learns_around_gaps=True,
        can_drift=False,
        takes_windows=True,
    ),
    "oracle": Method(baselines.naive, "is naive with labels from the future", sees_future=True, takes_windows=True),
}


def lookup(name: str, config: Config) -> Method:
    if name not in METHODS:
        raise InputError(f"Unknown method '{name}'. {nearest(name, METHODS)}")
    method = METHODS[name]
    if method.needs_whole_window and config.history_days < config.window_days:
        raise InputError(
            f"{name} learns the longest delays only from clicks a whole window old. Raise training.history_days to "
            f"at least {config.window_days:g} (--protocol paper has 21), shorten attribution.window_days, or use "
            "dfm-exponential."
        )
    if config.windows and not method.takes_windows:
        able = ", ".join(other for other, each in METHODS.items() if each.takes_windows and not each.sees_future)
        raise InputError(
            f"{name} assumes one window for all, and attribution.windows gives several. Use one of {able}."
        )
    return method
