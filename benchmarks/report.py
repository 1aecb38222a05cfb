"""What the analysis folder costs: `discover` with its report against `--json` alone and against importing pm4py."""

import tempfile
from pathlib import Path

from benchmarks.inputs import log_file
from benchmarks.measure import markdown, measure, pm_agents, python

_LOGS = {
    "57 conversations, 7 roles": {"events": 390, "turns": 4.8},
    "100,000 events, 200 roles": {"events": 100_000, "roles": 200},
}


def main():
    floor = measure(python("import pm4py"), repeats=5)
    rows = []
    for name, shape in _LOGS.items():
        log, repeats = log_file(ending=".parquet", **shape), 5 if shape["events"] < 1000 else 1
        with tempfile.TemporaryDirectory() as folder:
            bare = measure(pm_agents("discover", log, "--json"), repeats=repeats)
            whole = measure(pm_agents("discover", log, "-o", folder), repeats=repeats)
            size = Path(folder, "report.html").stat().st_size
        rows.append([name, bare, whole, whole.wall / floor.wall, whole.cpu / floor.cpu, size / 1e6])
    print(f'`python -c "import pm4py"`: {floor}\n')
    header = ["Log", "`--json`", "With the report", "Times the import", "In CPU time", "report.html (MB)"]
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
