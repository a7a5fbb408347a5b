"""Prints JMH's results for one class as rows of Markdown: rows.py RESULT_JSON."""

import json
import sys
from pathlib import Path

results = {it["benchmark"].split(".")[-1]: it for it in json.loads(Path(sys.argv[1]).read_text())}
ours = results.pop("sluicegate")
for name, result in {"sluicegate": ours, **results}.items():
    rate, error = (float(result["primaryMetric"][key]) for key in ("score", "scoreError"))
    missed = result["secondaryMetrics"]["missed"]["score"]
    print(
        f"| {result['benchmark'].split('.')[-2]} | {result['threads']} | {name} | {rate:,.0f} "
        f"| {error / rate:.0%} | {missed / rate:.1%} "
        f"| {ours['primaryMetric']['score'] / rate:,.2f}x |"
    )
