"""The core of `discover --config --json` as a pm4py user would write it: `python discover_rival.py LOG CONFIG`.

XES is read by r4pm, pm4py's fastest reader, and Parquet by pandas. pm4py aligns each distinct variant once.
"""

import json
import sys
from pathlib import Path

import pandas as pd
import pm4py
from pm4py.algo.conformance.alignments.dfg import algorithm as alignments

CASE, ROLE = "case:concept:name", "concept:name"


def main(path: str, config_path: str) -> None:
    log = pd.read_parquet(path) if path.endswith(".parquet") else pm4py.read_xes(path, variant="r4pm")
    counts, _, _ = pm4py.discover_dfg(log)
    between_models = pm4py.discover_handover_of_work_network(log).connections

    scores = log["score"].groupby([log.groupby(CASE, sort=False)[ROLE].shift(), log[ROLE]])
    means, deviations = scores.mean(), scores.std(ddof=0)
    by_role = log.groupby(ROLE)["score"]

    config = json.loads(Path(config_path).read_text())
    roles = [agent["name"] for agent in config["agents"]]
    excluded = {(handoff["from"], handoff["to"]) for handoff in config["excluded_handoffs"]}
    allowed = {(a, b): 1 for a in ("START", *roles) for b in (*roles, "COMPLETE") if (a, b) not in excluded}
    aligned = alignments.apply(log, allowed, {"START": 1}, {"COMPLETE": 1})

    document = {
        "roles": {"mean": by_role.mean().to_dict(), "sd": by_role.std(ddof=0).to_dict()},
        "handoffs": [
            {"from": a, "to": b, "count": int(count), "mean": means[a, b], "sd": deviations[a, b]}
            for (a, b), count in counts.items()
        ],
        "model_handoffs": [{"from": a, "to": b, "share": share} for (a, b), share in between_models.items()],
        "fitness": sum(result["fitness"] for result in aligned) / len(aligned),
    }
    print(json.dumps(document))


if __name__ == "__main__":
    main(*sys.argv[1:])
