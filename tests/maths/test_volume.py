import numpy as np

from adspark.maths.volume import find_holes


def log(per_hour=20, days=35):
    random, cycle = np.random.default_rng(0), 1 + 0.8 * np.sin(np.arange(24) / 24 * 2 * np.pi)
    return (1.0 * random.poisson(np.tile(rate * cycle, (days, 1))) for rate in (10 * per_hour, per_hour))


def test_a_healthy_log_has_no_holes():
    assert find_holes(*log(), 30) == []


def test_a_lost_day_is_found_even_if_its_clicks_were_lost_too():
    clicks, conversions = log()
    conversions[20] = 0
    assert {hole.first_hour // 24 for hole in find_holes(clicks, conversions, 30)} == {20}
    clicks[20] = 0
    assert {hole.first_hour // 24 for hole in find_holes(clicks, conversions, 30)} == {20}


def test_a_log_that_ends_early_is_found():
    clicks, conversions = log()
    conversions[-1, 10:] = 0
    assert [(hole.hours, hole.reaches_end) for hole in find_holes(clicks, conversions, 30)] == [(14, True)]


def test_small_weekday_only_and_office_hours_logs_have_no_holes():
    clicks, conversions = log(per_hour=0.3)
    conversions[20] = 0
    assert find_holes(clicks, conversions, 30) == []
    clicks, conversions = log()
    conversions[5::7] = conversions[6::7] = conversions[:, :8] = 0
    assert find_holes(clicks, conversions, 30) == []
