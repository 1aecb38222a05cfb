"""Reading and writing each log format, beside pm4py with r4pm. Whole processes, imports included.

python -m benchmarks.formats [EVENTS] [PART...]     PART: export, formats
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.inputs import log_file
from benchmarks.measure import Cost, markdown, measure, pm_agents, python

READ = "import sys, pm_agents; pm_agents.read_log(sys.argv[1])"
RIVAL_EXPORT = "import sys, pandas, pm4py; pm4py.write_xes(pandas.read_parquet(sys.argv[1]), sys.argv[2])"
RIVAL_READS = {
    ".xes": "pm4py.read_xes(path, variant='r4pm')",
    ".xes.gz": "pm4py.read_xes(path, variant='r4pm')",
    ".csv": "pm4py.format_dataframe(pandas.read_csv(path))",
    ".parquet": "pm4py.format_dataframe(pandas.read_parquet(path))",
    ".jsonocel": "pm4py.ocel_flattening(pm4py.read_ocel2(path), 'conversation')",
    ".xmlocel": "pm4py.ocel_flattening(pm4py.read_ocel2(path), 'conversation')",
    ".sqlite": "pm4py.ocel_flattening(pm4py.read_ocel2(path), 'conversation')",
}


def _ratio(rival: Cost, ours: Cost) -> str:
    return f"{rival.wall / ours.wall:.1f}x"


def export(events: int, folder: Path) -> str:
    source = log_file(events, ".parquet")
    ours = measure(pm_agents("export", source, "-o", folder / "ours.xes"))
    rival = measure(python(RIVAL_EXPORT, source, folder / "rival.xes"))
    header = [f"Parquet to XES, {events:,} events", "pm-agents", "pm4py.write_xes with r4pm", "Faster"]
    return markdown(header, [["export", ours, rival, _ratio(rival, ours)]])


def formats(events: int, folder: Path) -> str:
    """OCEL gets a tenth of the events, since it takes five links and many more bytes for each."""
    rows = []
    for ending, call in RIVAL_READS.items():
        size, path = events // 10 if "ocel" in call else events, folder / f"log{ending}"
        written = measure(pm_agents("export", log_file(size, ".parquet"), "-o", path))
        ours = measure(python(READ, path))
        rival = measure(python(f"import sys, pandas, pm4py; path = sys.argv[1]; {call}", path))
        rows.append(
            [ending, f"{size:,}", round(path.stat().st_size / 2**20), written, ours, rival, _ratio(rival, ours)]
        )
        path.unlink()
    return markdown(["Format", "Events", "MB", "export", "read_log", "pm4py reads", "Faster"], rows)


def main(arguments: list[str]) -> None:
    events = next((int(argument) for argument in arguments if argument.isdigit()), 1_000_000)
    parts = (export, formats)
    for part in [part for part in parts if part.__name__ in arguments] or parts:
        with tempfile.TemporaryDirectory() as folder:
            print(part(events, Path(folder)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
