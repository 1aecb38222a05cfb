import numpy as np
import pm4py
from pm4py.objects.bpmn.obj import BPMN
from pm4py.objects.process_tree.utils.generic import get_leaves

from pm_agents.eventlog import columns as c
from pm_agents.eventlog.table import combine
from pm_agents.mining.process_model import process_model
from pm_agents.report.model_files import model_files
from pm_agents.simulation.logs import simulate_log
from pm_agents.simulation.world import World
from tests.helpers import log_of, team


def test_distinct_variants_give_the_model_of_the_whole_log():
    table = simulate_log(World(), team(*"abcd"), 40)
    assert str(process_model(table).tree) == str(pm4py.discover_process_tree_inductive(table.copy()))


def test_a_tangled_log_is_mined_from_its_graph():
    rng, names = np.random.default_rng(0), [f"r{number}" for number in range(60)]
    model = process_model(log_of(**{f"q{number}": " ".join(rng.choice(names, 30)) for number in range(100)}))
    assert model.method == "Inductive Miner, directly-follows"
    assert {leaf.label for leaf in get_leaves(model.tree)} >= set(names)


def test_a_model_of_very_many_roles_keeps_the_frequent_ones(monkeypatch):
    monkeypatch.setattr("pm_agents.mining.process_model.MAX_ROLES", 2)
    model = process_model(log_of(q1="a x b", q2="a y b"))
    assert (str(model.tree), model.method) == ("->( 'a', 'b' )", "Inductive Miner; the 2 most frequent of 4 roles")


def test_the_files_open_in_pm4py_whatever_the_roles_are_called(tmp_path):
    table = log_of(q1="START a b COMPLETE", q2="START b COMPLETE")
    table[c.ROLE] = table[c.ROLE].replace({"a": '<a & "ä">\x01', "b": "审核"})
    for name, content in model_files(table).items():
        (tmp_path / name).write_text(content, encoding="utf-8")
    labels = {"START", '<a & "ä">\ufffd', "审核", "COMPLETE"}
    net, _, _ = pm4py.read_pnml(str(tmp_path / "process-model.pnml"))
    assert {transition.label for transition in net.transitions} == labels | {None}
    diagram = pm4py.read_bpmn(str(tmp_path / "process-model.bpmn"))
    tasks = sorted((node for node in diagram.get_nodes() if isinstance(node, BPMN.Task)), key=lambda node: node.get_x())
    assert [task.get_name() for task in tasks] == ["START", '<a & "ä">\ufffd', "审核", "COMPLETE"]


def test_each_run_has_its_own_model():
    files = model_files(combine([log_of("a/b", q="a"), log_of("two", q="b")]), team("a"))
    models = {f"process-model-{run}.{kind}" for run in ("a_b", "two") for kind in ("pnml", "bpmn")}
    assert files.keys() == {"allowed-handoffs.pnml", *models}
