"""What columns and events are usually called. A name settles only what the values leave open."""

import re
from collections.abc import Iterable

from adspark.serving.rows import plain_name

USER = r"user|^uid$|cookie|visitor|customer|client|device_?id|idfa|gaid|lead|person|anonymous|clid|click_id|mail"
ADVERTISER = r"advertiser|merchant|^account|^adv_?id"
CAMPAIGN = r"campaign|^cid$"
ROW_ID = r"(^|\.)(click|event|row|message|conversion|conv|order|transaction|purchase)?_?(id|uuid|number|no)$"
ANY_ID = r"(^|[_.])(id|ip|code|zip)$|id$"

TIME = r"time|date|day|(^|_)(ts|at|dt)(_|$)"
LOAD_TIME = r"load|receiv|ingest|updat|export|insert|process|sync|etl"
USERS_OWN_TIME = r"first_(touch|seen|visit|open)|sign_?up|regist|birth|member|previous"
EVENT_TIME = {
    "clicks": r"click",
    "input": r"impression|shown|time",
    "conversions": r"conv|order|purchase|won|sale|paid",
}

EVENT_KIND = r"^(event|action|activity|behaviou?r|type|kind)(_?(name|type|kind))?$"
CLICK_FLAG = r"^(is_)?click(ed)?$"
CONVERSION_EVENT = r"purchase|transaction|order|conver|^buy|sale|^lead|install"
NOT_A_CONVERSION = r"refund|cancel|return|begin|start|cart|uninstall"
CLICK_EVENTS = (r"click", r"session_start|landing", r"view|^pv$|visit")  # the first that the log has

ITEM = r"^(item|ad|product|creative|banner|article|offer|content|arm|action)_?(id|no)?$"
SLOT = r"^(slot|position|pos|rank)(_?(id|no))?$"
CLICKED = r"click|^(reward|label|y)$"
PROPENSITY = r"propensity|pscore|prob"

VALUE = (
    r"revenue|(^|[_.])value($|_)",
    r"total|amount|gmv|(^|_)sales?($|_)",
    r"price|payout",
)  # the first that the log has
NOT_THE_VALUE = r"tax|vat|ship|discount|fee|cost|refund|item|quantity|count|lifetime|ltv|(^|[_.])id$"
OUTCOME = r"conver(t|sion)|attributed|purchased|^(is_)?(label|target|sale|won|y)$|^(revenue|order_value|sales?_amount)$"
QUANTITY = r"count(?![ry])|^n_|^num|visits|views|since|price|amount|(^|_)age$|days|hours|minutes|seconds|score|cost"


def fits(name: str, pattern: str) -> bool:
    words = plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    return re.search(pattern, words) is not None


def best(names: Iterable[str], pattern: str) -> str | None:
    """Of the names that fit, an id before any other, and then the shortest."""
    matches = [name for name in names if fits(name, pattern)]
    return min(matches, key=lambda name: (not fits(name, "id$"), len(name)), default=None)
