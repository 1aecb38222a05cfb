"""Trees and DAGs: their notation, their alignments against pm4py's, and their exact conversions."""

from itertools import combinations, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pm_agents.skills import nets
from pm_agents.skills.alignment import Checker
from pm_agents.skills.dag import make_dag, parse_dag
from pm_agents.skills.plans import SkillError
from pm_agents.skills.tree import CHOICE, LOOP, PARALLEL, SEQUENCE, Tree, node, parse_tree

STEPS = "abcdef"


@st.composite
def trees(draw, steps=STEPS, depth=3):
    """Steps may repeat, except across parallel branches."""
    if depth == 0 or (depth < 3 and draw(st.integers(0, 3)) == 0):
        return Tree(step=draw(st.sampled_from([*steps, None])))
    operator, count = draw(st.sampled_from([SEQUENCE, CHOICE, PARALLEL, LOOP])), draw(st.integers(2, 3))
    shares = [steps[index::count] if operator == PARALLEL else steps for index in range(count)]
    return node(operator, [draw(trees(share, depth - 1)) for share in shares])


@st.composite
def dags(draw, size=6):
    order = draw(st.permutations(STEPS[: draw(st.integers(1, size))]))
    return make_dag(order, [pair for pair in combinations(order, 2) if draw(st.integers(0, 2)) == 0])


plans = st.lists(st.lists(st.sampled_from(STEPS + "z"), min_size=1, max_size=8), min_size=3, max_size=3)


@settings(max_examples=120)
@given(trees() | dags(), plans)
def test_fitness_equals_pm4pys(model, plans):
    checker = Checker(model)
    assert list(map(checker.fitness, plans)) == pytest.approx(nets.alignment_fitness(nets.petri_net(model), plans))
    for plan in plans:
        moves = checker.align(plan)
        assert sorted(moves.matched + moves.extra) == sorted(plan)
        assert set(moves.matched + moves.missing) <= model.steps


def test_the_papers_example():
    tree, plan = parse_tree("∧(→(A,B),→(C,D,E,F))"), list("EFABCD")
    assert nets.replay_fitness(nets.petri_net(tree), [plan]) == [pytest.approx(0.9)]
    assert Checker(tree).fitness(plan) == pytest.approx(2 / 3)
    assert Checker(parse_dag("A -> B; C -> D -> E -> F")).fitness(plan) == pytest.approx(2 / 3)


def test_an_alignment_names_what_is_matched_missing_and_extra():
    moves = Checker(parse_tree("->(a, X(b, c), *(d, e), f)")).align(list("aczded"))
    assert (moves.matched, moves.missing, moves.extra) == (tuple("acded"), ("f",), ("z",))
    moves = Checker(parse_dag("a -> b -> c")).align(list("azc"))
    assert (moves.matched, moves.missing, moves.extra) == (("a", "c"), ("b",), ("z",))


def runs_of(net):
    from pm4py.objects.petri_net.semantics import enabled_transitions, execute

    net, start, end = net

    def walk(marking, run):
        if not (enabled := enabled_transitions(net, marking)):
            assert marking == end
            yield run
        for move in enabled:
            yield from walk(execute(move, net, marking), run + (move.label,) * bool(move.label))

    return set(walk(start, ()))


@given(dags(5))
def test_a_dags_net_and_tree_have_exactly_its_orders(dag):
    orders = {run for run in permutations(dag.order) if all(run.index(a) < run.index(b) for a, b in dag.edges)}
    assert runs_of(nets.petri_net(dag)) == orders
    if tree := dag.as_tree():
        assert {run for run in permutations(dag.order) if Checker(tree).fitness(run) == 1} == orders


def test_an_n_shaped_dag_keeps_its_five_orders_and_has_no_tree():
    dag = parse_dag("a -> c; b -> c; b -> d")
    assert len(runs_of(nets.petri_net(dag))) == 5
    assert dag.as_tree() is None


def test_a_cycle_is_refused_by_name():
    with pytest.raises(SkillError, match="cycle: b -> c -> d -> b"):
        parse_dag("a -> b -> c -> d -> b")


def test_implied_edges_are_dropped():
    assert parse_dag("a -> b -> c; a -> c; d").edges == (("a", "b"), ("b", "c"))


@given(trees(), st.text(min_size=1))
def test_the_notation_reads_back(tree, name):
    tree = node(SEQUENCE, [tree, Tree(step=name)])
    assert parse_tree(str(tree)) == tree


@settings(max_examples=300)
@given(st.text("ab'\"\\(),->X+*; ", max_size=16))
def test_any_text_gives_a_model_or_a_clear_error(text):
    for parse in (parse_tree, parse_dag):
        try:
            model = parse(text)
        except SkillError:
            continue
        assert Checker(model).fitness(model.first_run()) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("->(a, b", "expected ',' or '\\)' but found the end"),
        ("O(a, b)", "one of the operators"),
        ("+(a, ->(b, a))", "'a' is in two parallel branches"),
        ("X(a, ->(b, " * 5000, "nested more than"),
    ],
    ids=["open", "operator", "shared", "deep"],
)
def test_a_bad_tree_is_refused(text, message):
    with pytest.raises(SkillError, match=message):
        parse_tree(text)


def test_the_deepest_tree_allowed_can_be_aligned():
    tree = parse_tree("X(a, ->(b, " * 75 + "c" + "))" * 75)
    assert Checker(parse_tree(str(tree))).fitness(["b"] * 75 + ["c"]) == 1


def test_a_plan_past_the_limit_is_refused():
    with pytest.raises(SkillError, match="at most 300"):
        Checker(parse_tree("*(a, tau)")).fitness(["a"] * 301)
