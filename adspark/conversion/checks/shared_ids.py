"""An id that many people share, such as a tracker's default, would hand each one's conversion to another's click."""

LEAST_CLICKS = 50  # fewer could be one keen visitor's
LEAST_OWNERS = 5  # an order may reach us under two or three of its buyer's ids, but not under this many
_LEAST_SHARE = 0.02  # of all clicks; a rarer id can move the rate by no more than that
_TIMES_THE_USUAL = 20  # so that in a log of few users, none stands out
MOST_IDS = round(1 / _LEAST_SHARE)


def least_clicks(clicks: int) -> float:
    """That an id must have to be suspected, in a log of so many."""
    return max(LEAST_CLICKS, _LEAST_SHARE * clicks)


def find(busiest: dict[str, int], users: int, clicks: int) -> dict[str, int]:
    """Those of the busiest user ids, given with their clicks, that can't be one person's."""
    suspects = {user: count for user, count in busiest.items() if count >= least_clicks(clicks)}
    others = users - len(suspects)
    if others < _TIMES_THE_USUAL:
        return {}
    usual = (clicks - sum(suspects.values())) / others
    return {user: count for user, count in suspects.items() if count >= _TIMES_THE_USUAL * usual}
