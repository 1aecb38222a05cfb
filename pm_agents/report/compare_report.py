"""A comparison as one HTML page, and as a folder with the page, JSON, LaTeX tables and pictures."""

import base64
import math
from collections.abc import Iterable
from pathlib import Path

from pm_agents.mining.comparison.results import Comparison
from pm_agents.report import compare_tables as tables
from pm_agents.report import latex
from pm_agents.report.compare_figures import cost_plot, difference_graph
from pm_agents.report.folder import write_folder
from pm_agents.report.graph import PICTURES, graph_files, inline_svg
from pm_agents.report.page import render_page
from pm_agents.report.text import file_names


def comparison_page(comparison: Comparison) -> str:
    """The self-contained report."""
    return _page(comparison, cost_plot(comparison, ["svg"])[0] if _is_scored(comparison) else None)


def write_comparison(folder: Path, comparison: Comparison, inputs: Iterable[Path]) -> list[Path]:
    """Write every file, and return their paths with the page first."""
    plots = dict(zip(PICTURES, cost_plot(comparison, PICTURES), strict=True)) if _is_scored(comparison) else {}
    files: dict[str, str | bytes] = {"comparison.html": _page(comparison, plots.get("svg"))}
    files |= {f"quality-cost.{kind}": picture for kind, picture in plots.items()}
    sheets = {
        "matrix": tables.matrix_sheet(comparison),
        "runs": tables.run_sheet(comparison),
        "differences": tables.contrast_sheet(comparison),
        "role-usage": tables.usage_sheet(comparison),
    }
    names = file_names(f"{contrast.other}-minus-{contrast.baseline}" for contrast in comparison.contrasts)
    for name, contrast in zip(names, comparison.contrasts, strict=True):
        suffix = f"-{name}" * (len(names) > 1)
        sheets[f"categories{suffix}"] = tables.category_sheet(contrast)
        sheets[f"split{suffix}"] = tables.split_sheet(contrast)
        if (graph := difference_graph(contrast, comparison)).edges:
            files |= graph_files(graph, f"routing{suffix}")
    for name, sheet in sheets.items():
        if sheet.rows:
            caption = sheet.title + " (simulated data)" * comparison.simulated
            files[f"{name}.tex"] = latex.table(caption, sheet.header, sheet.rows, left=sheet.left)
    return write_folder(folder, files, "comparison.json", comparison, inputs)


def _is_scored(comparison: Comparison) -> bool:
    return any(math.isfinite(run.mean) for run in comparison.runs)


def _page(comparison: Comparison, plot: bytes | None) -> str:
    contrasts = []
    for contrast in comparison.contrasts:
        graph = difference_graph(contrast, comparison)
        contrasts.append(
            {
                "title": tables.minus(contrast),
                "sheets": [tables.split_sheet(contrast), tables.category_sheet(contrast)],
                "handoffs": tables.handoff_sheet(contrast),
                "graph": inline_svg(graph) if graph.edges else None,
                "left_out": [*(q for questions in contrast.unpaired.values() for q in questions), *contrast.unscored],
            }
        )
    runs = comparison.runs
    return render_page(
        "compare.html",
        title=f"{runs[1].name} against {runs[0].name}" if len(runs) == 2 else f"{len(runs)} runs compared",
        simulated=comparison.simulated,
        findings=[finding.text for finding in comparison.findings],
        differences=tables.contrast_sheet(comparison),
        matrix=tables.matrix_sheet(comparison),
        runs=tables.run_sheet(comparison),
        usage=tables.usage_sheet(comparison),
        plot=base64.b64encode(plot).decode() if plot else None,
        contrasts=contrasts,
    )
