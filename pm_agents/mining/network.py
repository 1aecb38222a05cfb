"""The handoff network between roles, or between base models, with the figures of its nodes and edges."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from pm_agents.mining.coded import CodedRun, Labels, Sequences
from pm_agents.mining.estimates import Columns, Scores, by_group, mean_and_total
from pm_agents.mining.results import EdgeScore, HandoffStats
from pm_agents.mining.spending import Spending

_BATCH_EVENTS = 200_000
"""pm4py builds a list of every pair that it counts, so it gets the variants in batches of about this size."""
_MAX_SOURCES = 250
"""In a larger network, betweenness is estimated from the paths that start at this many nodes."""


@dataclass(frozen=True)
class Network:
    nodes: dict[str, dict[str, Any]]
    """The fields of a `NodeStats` by name, the most frequent first."""
    handoffs: list[HandoffStats]
    """The most frequent first."""
    density: float


def directly_follows(run: CodedRun, labels: Labels) -> Counter[tuple[int, int]]:
    """pm4py's directly-follows graph. It reads each distinct variant once, and the result is weighted."""
    from pm4py.algo.discovery.dfg.variants import native
    from pm4py.objects.log.obj import EventLog

    variants = run.variants if labels is run.roles else Sequences.of(labels.codes, run.bounds)
    weights = np.bincount(variants.ids[~run.parallel_cases], minlength=len(variants.counts))
    # pm4py would join turns that ran in parallel, so the handoffs of such conversations are counted here.
    apart = run.parallel_cases[run.cases[run.receivers]]
    graph = Counter(zip(*(labels.codes[rows[apart]].tolist() for rows in (run.senders, run.receivers)), strict=True))

    events = [{"concept:name": code} for code in range(len(labels.names))]
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    cuts = (np.diff(weights[order]) != 0) | (np.diff(variants.lengths[order].cumsum() // _BATCH_EVENTS) != 0)
    for batch in filter(len, np.split(order, np.flatnonzero(cuts) + 1)):
        log = EventLog([[events[code] for code in variant] for variant in variants.take(batch)])
        weight = int(weights[batch[0]])
        for pair, count in native.apply(log).items():
            graph[pair] += count * weight
    return graph


def network(scores: Scores, spending: Spending, labels: Labels, edge_score: EdgeScore) -> Network:
    import networkx as nx

    run, size = scores.run, len(labels.names)
    counts = directly_follows(run, labels)
    graph = nx.DiGraph()
    graph.add_nodes_from(range(size))
    graph.add_weighted_edges_from((*pair, count) for pair, count in sorted(counts.items()))
    density = float(nx.density(graph))
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))

    everything = slice(None)
    figures = scores.of_turns(labels.codes, size, everything) | spending.of_turns(labels.codes, size, everything)
    figures |= _centralities(graph)
    order = np.argsort(-figures["count"], kind="stable")
    nodes = dict(zip((labels.names[code] for code in order), by_group(figures, order), strict=True))
    return Network(nodes, _handoffs(scores, spending, labels, counts, edge_score), density)


def _handoffs(
    scores: Scores, spending: Spending, labels: Labels, counts: Counter[tuple[int, int]], edge_score: EdgeScore
) -> list[HandoffStats]:
    import pandas as pd

    if not counts:
        return []
    run, width = scores.run, np.int64(len(labels.names))
    pairs = sorted(counts, key=lambda pair: (-counts[pair], pair))
    keys = pd.Index(np.array(pairs) @ [width, 1])
    groups = keys.get_indexer(labels.codes[run.senders] * width + labels.codes[run.receivers])
    figures = scores.of_turns(groups, len(pairs), run.receivers, run.senders if edge_score == "mean" else None)
    figures |= spending.of_turns(groups, len(pairs), run.receivers)
    figures["count"] = np.array([counts[pair] for pair in pairs])
    figures["share"] = figures["count"] / counts.total()
    if spending.waits is not None:
        figures["wait"], _ = mean_and_total(groups, len(pairs), spending.waits)
    return [
        HandoffStats(labels.names[source], labels.names[target], **fields)
        for (source, target), fields in zip(pairs, by_group(figures), strict=True)
    ]


def _centralities(graph: Any) -> Columns:
    import networkx as nx

    if not graph.number_of_edges():
        # networkx gives a lone node the degree 1.
        nothing = np.zeros(len(graph))
        return {
            "in_degree": nothing,
            "out_degree": nothing,
            "betweenness": nothing,
            "pagerank": nothing + 1 / len(graph),
        }
    measures = {
        "in_degree": nx.in_degree_centrality(graph),
        "out_degree": nx.out_degree_centrality(graph),
        "betweenness": nx.betweenness_centrality(graph, k=_MAX_SOURCES if len(graph) > _MAX_SOURCES else None, seed=0),
        "pagerank": nx.pagerank(graph, max_iter=1000),
    }
    return {name: np.array([values[node] for node in graph], dtype=float) for name, values in measures.items()}
