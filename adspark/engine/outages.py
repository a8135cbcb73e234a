"""Failures of the storage, and not of the input. They end with status 1, so that a scheduler tries again."""

import re

from adspark.errors import AdsparkError

_FULL = r"No space left on device|Disk quota exceeded|QuotaExceededException"
_UNREACHABLE = (
    r"Status Code: (5\d\d|429)|AWS(Status500|ServiceThrottled|NoResponse|ClientIO|ApiCallTimeout)\w*Exception"
    r"|Unable to execute HTTP request|Premature end of Content-Length|NoHttpResponseException"
    r"|(Connect|ConnectTimeout|SocketTimeout|NoRouteToHost|UnknownHost)Exception"
    r"|(BlockMissing|SafeMode|Standby|MultiObjectDelete)Exception|Connection reset|ExecutorLostFailure"
)
_LONGEST_LINE = 400


def explain(trace: str) -> AdsparkError | None:
    """Spark and Hadoop wrap such a failure in their own, so all of a trace is searched."""
    for pattern, subject, cure in [
        (_FULL, "A disk is full", "Free some space, in the output's folder or in spark.local.dir, and run it again."),
        (_UNREACHABLE, "The storage, or another machine, did not answer", "Run the job again."),
    ]:
        if found := re.search(rf"^.*(?:{pattern}).*", trace, re.MULTILINE):
            return AdsparkError(f"{subject}: {found[0].strip().removeprefix('Caused by: ')[-_LONGEST_LINE:]}\n{cure}")
    return None
