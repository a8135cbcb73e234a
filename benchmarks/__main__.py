"""python -m benchmarks [NAME…]: runs the benchmarks named, or all. Those named `real-…` read real data."""

import importlib
import os
import sys

BENCHMARKS = {
    "real-accuracy": "real_logs:accuracy",
    "accuracy": "accuracy:worlds",
    "recent": "accuracy:recent_campaigns",
    "methods": "accuracy:methods",
    "large": "accuracy:large_logs",
    "paper": "accuracy:paper",
    "forecast": "accuracy:forecasts",
    "incidents": "incidents:faults",
    "changes": "incidents:changes",
    "healthy": "incidents:healthy",
    "real-logs": "real_logs:guards",
    "revenue": "revenue:simulated",
    "real-revenue": "revenue:real",
    "policies": "policies:studies",
    "members": "policies:members",
    "coverage": "policies:coverage",
    "loop": "loop:nights",
    "loop-vw": "loop:against_vw",
    "money": "loop:by_money",
    "passes": "fitting:against_peers",
    "convergence": "fitting:against_release",
    "ftrl": "online:against_vw",
    "java": "jobs:java",
    "bot": "jobs:bot",
    "night": "night:second_night",
    "night-folders": "night:with_old_folders",
    "night-values": "night:with_values",
    "estimate": "revenue:bids",
    "first-pass": "whole_jobs:first_pass",
    "tiny": "whole_jobs:tiny",
    "paper-size": "whole_jobs:paper_size",
    "peers": "whole_jobs:against_peers",
    "placement": "whole_jobs:placement",
    "scale": "whole_jobs:ten_times",
    "scale-memory": "whole_jobs:memory_by_rows",
    "serving": "jobs:serving",
    "scale-fit": "fitting:ten_times",
    "scale-ftrl": "online:ten_times",
    "crosses": "fitting:all_pairs",
}

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command line does
if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n== {name}", flush=True)
    module, function = BENCHMARKS[name].split(":")
    getattr(importlib.import_module(f"benchmarks.{module}"), function)()
