"""LaTeX tables, for `\\input` in a document that loads booktabs."""

from collections.abc import Iterable, Sequence

from pm_agents.report.text import one_line

_LONG = 40
_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    # After a row's end, LaTeX would read these as arguments of the line break.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\ufffd": "?"}
    | {"→": r"$\rightarrow$", "±": r"$\pm$", "−": "$-$", "≤": r"$\leq$", "≥": r"$\geq$", "Δ": r"$\Delta$"}
)


def escape(value: object) -> str:
    """Text that LaTeX prints as it is. Scripts other than Latin need XeLaTeX or LuaLaTeX."""
    return one_line(value).translate(_ESCAPES).replace("--", "-{}-")


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> str:
    """A table whose first `left` columns hold text and whose others hold figures. Every cell is escaped.

    One that would not fit on a page is a longtable.
    """
    columns = "l" * left + "r" * (len(header) - left)
    head = ["\\toprule", _row(header, len(header)), "\\midrule"]
    body = [_row(row, left) for row in rows]
    title = f"\\caption{{{escape(caption)}}}"
    if len(body) > _LONG:
        opening = ["% Needs \\usepackage{booktabs,longtable}", "{\\small", f"\\begin{{longtable}}{{{columns}}}"]
        lines = [*opening, f"{title} \\\\", *head, "\\endfirsthead", *head, "\\endhead", *body]
        lines += ["\\bottomrule", "\\end{longtable}}"]
    else:
        opening = ["% Needs \\usepackage{booktabs}", "\\begin{table}[tbp]", "\\centering\\small", title]
        lines = [*opening, f"\\begin{{tabular}}{{{columns}}}", *head, *body]
        lines += ["\\bottomrule", "\\end{tabular}", "\\end{table}"]
    return "\n".join(lines) + "\n"


def _row(cells: Sequence[object], left: int) -> str:
    texts = [escape(cell) for cell in cells]
    figures = [text if text == "-" else text.replace("-", "$-$") for text in texts[left:]]
    return " & ".join([*texts[:left], *figures]) + " \\\\"
