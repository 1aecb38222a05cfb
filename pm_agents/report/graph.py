"""Directed graphs as DOT, as pictures and as coordinates, through the Graphviz that pygraphviz bundles."""

import html
import os
import re
import sys
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson
from markupsafe import Markup

from pm_agents.files import write_file
from pm_agents.report.colors import INK, NO_VALUE, tint
from pm_agents.report.text import one_line, shortened

PICTURES = ("svg", "pdf", "png")
_FONT = "Helvetica,Arial,Liberation Sans,DejaVu Sans"
_FONT_FOLDERS = ("/usr/share/fonts", "/usr/local/share/fonts", "~/.fonts", "~/.local/share/fonts")
_NAME_LENGTH = 36
_PNG_DPI, _PNG_PIXELS = 150, 2000
_GRAPHVIZ = threading.Lock()  # Graphviz keeps global state.


@dataclass(frozen=True)
class Node:
    name: str
    """Unique in its graph, and what edges refer to."""
    detail: str = ""
    """A smaller second line."""
    color: str = NO_VALUE
    shape: str = "box"
    """A Graphviz shape."""
    label: str | None = None
    """What to show, if not the name."""

    @property
    def title(self) -> str:
        return shortened(one_line(self.name if self.label is None else self.label), _NAME_LENGTH)


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    label: str = ""
    color: str = NO_VALUE
    width: float = 1.0
    """In points. Wider edges are also kept shorter and straighter."""
    style: str = "solid"
    """`solid`, `dashed` or `dotted`."""
    mark: str = ""
    """A word in bold above the label, such as `forbidden`."""


@dataclass(frozen=True)
class Graph:
    nodes: Sequence[Node]
    edges: Sequence[Edge]
    caption: Sequence[str] = ()
    """Lines under the picture."""
    legend: Sequence[tuple[str, str]] = ()
    """Colours and their meanings, as from `ColorScale.legend`."""
    legend_title: str = ""
    direction: str = "TB"
    """`TB` or `LR`."""
    first: str | None = None
    """The node to put before all others."""
    last: str | None = None


def edge_width(count: float, most: float) -> float:
    """Line width for a frequency. It grows with the square root, so that rare edges stay visible."""
    return round(0.4 + 5.1 * (count / most) ** 0.5 if most else 1.0, 2)


def to_dot(graph: Graph) -> str:
    """DOT source that any Graphviz draws."""
    ids = _ids(graph)
    lines = [
        "digraph {",
        f'  graph [rankdir={graph.direction}, fontname="{_FONT}", fontsize=11, fontcolor="{INK}", nodesep=0.22,'
        " ranksep=0.3, pad=0.15, outputorder=edgesfirst, nslimit=20];",
        f'  node [style="rounded,filled", fontname="{_FONT}", fontsize=14, fontcolor="{INK}", margin="0.14,0.07"];',
        f'  edge [fontname="{_FONT}", fontsize=11, fontcolor="{INK}"];',
    ]
    if footer := _footer(graph):
        lines.append(f"  label=<{footer}>;")
    for node in graph.nodes:
        label = _label(node.title) + (f'<br/><font point-size="11">{_label(node.detail)}</font>' if node.detail else "")
        lines.append(
            f'  {ids[node.name]} [label=<{label}>, shape={node.shape}, color="{node.color}",'
            f' fillcolor="{tint(node.color)}", penwidth=1.4];'
        )
    for index, edge in enumerate(graph.edges):
        parts = [f"<b> {_label(edge.mark)} </b>"] * bool(edge.mark) + [f" {_label(edge.label)} "] * bool(edge.label)
        label = f"label=<{'<br/>'.join(parts)}>, " if parts else ""
        lines.append(
            f'  {ids[edge.source]} -> {ids[edge.target]} [{label}id=e{index}, color="{edge.color}", style={edge.style},'
            f" penwidth={edge.width:g}, weight={max(1, round(edge.width**2))}, arrowsize=0.7];"
        )
    for rank, name in (("source", graph.first), ("sink", graph.last)):
        if name in ids:
            lines.append(f"  {{ rank={rank}; {ids[name]}; }}")
    return "\n".join([*lines, "}\n"])


def render(graph: Graph, kind: str) -> bytes:
    """The picture as `svg`, `pdf` or `png`."""
    return _draw(to_dot(graph), [kind])[0]


def graph_files(graph: Graph, stem: str) -> dict[str, bytes]:
    """The contents of `stem` plus `.dot`, `.svg`, `.pdf` and `.png`, from one layout."""
    source = to_dot(graph)
    contents = [source.encode(), *_draw(source, PICTURES)]
    return {f"{stem}.{kind}": content for kind, content in zip(("dot", *PICTURES), contents, strict=True)}


def write_graph(graph: Graph, stem: Path) -> list[Path]:
    return [write_file(stem.with_name(name), content) for name, content in graph_files(graph, stem.name).items()]


def inline_svg(graph: Graph) -> Markup:
    """The picture as an element of a page."""
    svg = render(graph, "svg").decode()
    return Markup(f'<div class="figure">{svg[svg.index("<svg") :]}</div>')


def layout(graph: Graph) -> dict[str, Any]:
    """Where everything goes, in points from the top left, for a page that draws the graph itself.

    `nodes` holds `[x, y, width, height]` about the centre, and `edges` holds `[curve, tip, label]`: the control points
    of a cubic spline, the arrow's tip and the label's centre. Both are in the graph's order.
    """
    placed = orjson.loads(_draw(to_dot(graph), ["json0"])[0])
    *_, width, height = map(float, placed["bb"].split(","))

    def point(text: str) -> list[int]:
        *_, x, y = text.split(",")
        return [round(float(x)), round(height - float(y))]

    boxes = {item["name"]: item for item in placed.get("objects", ()) if "pos" in item}
    routes = {item["id"]: item for item in placed.get("edges", ())}
    nodes, edges = [], []
    for name in _ids(graph).values():
        box = boxes[name.strip('"')]
        nodes.append([*point(box["pos"]), round(float(box["width"]) * 72), round(float(box["height"]) * 72)])
    for index in range(len(graph.edges)):
        route = routes[f"e{index}"]
        tip, *curve = map(point, route["pos"].split())
        edges.append([curve, tip, point(route["lp"]) if "lp" in route else None])
    return {"width": round(width), "height": round(height), "nodes": nodes, "edges": edges}


def _ids(graph: Graph) -> dict[str, str]:
    """A plain name is its own identifier. DOT cannot quote every text, so the others get a number."""
    return {
        node.name: f'"{node.name}"' if re.fullmatch(r"\w[\w ./-]{0,80}", node.name) else f'"#{index}"'
        for index, node in enumerate(graph.nodes)
    }


def _label(text: str) -> str:
    # Graphviz expands backslash codes even inside HTML-like labels.
    return html.escape(one_line(text).replace("\\", "\\\\")).replace("]", "&#93;") or " "


def _footer(graph: Graph) -> str:
    rows = [f'<td colspan="3">{_label(line)}</td>' for line in graph.caption]
    if graph.legend:
        cells = f"<td>{_label(graph.legend_title)}  </td>" + "".join(
            f'<td bgcolor="{color}" width="22"></td><td>{_label(meaning)}  </td>' for color, meaning in graph.legend
        )
        key = f'<table border="0" cellpadding="0" cellspacing="3" align="center"><tr>{cells}</tr></table>'
        rows.insert(0, f"<td></td><td>{key}</td><td></td>")
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<table border="0" cellpadding="1"><tr><td height="8"></td></tr>{body}</table>' if rows else ""


def _draw(source: str, kinds: Sequence[str]) -> list[bytes]:
    import pygraphviz

    with _GRAPHVIZ:
        _load_fonts()
        graph = pygraphviz.AGraph(string=source)
        if kinds == ["json0"]:
            return [graph.draw(format="json0", prog="dot")]
        graph.layout(prog="dot")
        inches = max(map(float, graph.graph_attr["bb"].split(","))) / 72
        dpi = min(_PNG_DPI, max(_PNG_PIXELS / max(inches, 1), 60))
        return [graph.draw(format=kind, args=f"-Gdpi={dpi if kind == 'png' else 72:.0f}") for kind in kinds]


@cache
def _load_fonts() -> None:
    """Give Graphviz the machine's fonts and matplotlib's, so that text also shows on a machine that has none."""
    import pygraphviz

    if sys.platform != "linux" or "FONTCONFIG_FILE" in os.environ:
        return
    matplotlib = find_spec("matplotlib")
    assert matplotlib and matplotlib.origin
    folders = [*_FONT_FOLDERS, str(Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf")]
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "warnings").open("wb") as warnings:
        dirs = "".join(f"<dir>{html.escape(folder)}</dir>" for folder in folders)
        caches = f'<cachedir prefix="xdg">fontconfig</cachedir><cachedir>{html.escape(scratch)}</cachedir>'
        settings = write_file(Path(scratch, "fonts.conf"), f"<fontconfig>{dirs}{caches}</fontconfig>")
        # The wheel's fontconfig reads its settings once, and complains of the sample files of a newer system.
        os.environ["FONTCONFIG_FILE"], stderr = str(settings), os.dup(2)
        os.dup2(warnings.fileno(), 2)
        try:
            pygraphviz.AGraph(string=f'digraph {{ a [fontname="{_FONT}"] }}').layout(prog="dot")
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
            del os.environ["FONTCONFIG_FILE"]
