"""A comparison in the terminal."""

from pm_agents.mining.comparison.results import Comparison
from pm_agents.report import compare_tables as tables
from pm_agents.report.terminal import console, table, text


def print_comparison(comparison: Comparison) -> None:
    out = console()
    if comparison.simulated:
        out.print(text("Simulated data.", "yellow"))
    for index, finding in enumerate(comparison.findings):
        out.print(text(finding.text, "" if index else "bold"))
    out.print()
    sheets = [tables.run_sheet(comparison), tables.contrast_sheet(comparison)]
    if len(comparison.contrasts) == 1:
        sheets += [tables.category_sheet(comparison.contrasts[0]), tables.handoff_sheet(comparison.contrasts[0], 5)]
    for sheet in sheets:
        if sheet.rows:
            out.print(table(sheet.title, sheet.header, sheet.rows, left=sheet.left))
    if comparison.files:
        out.print(text(f"Report: {comparison.files[0]}"))
