"""A skill as a file for other tools: PNML, PTML, BPMN or a picture."""

from typing import Any

from pm_agents.report.graph import PICTURES, layout, render, to_dot
from pm_agents.report.skill_flow import END, START, STEP, flow_of, skill_graph
from pm_agents.skills import nets
from pm_agents.skills.plans import SkillError
from pm_agents.skills.skill import Skill
from pm_agents.skills.tree import PARALLEL

MODEL_FORMATS = ("pnml", "ptml", "bpmn")
FORMATS = (*MODEL_FORMATS, *PICTURES, "dot")


def skill_file(skill: Skill, kind: str) -> bytes:
    """The file's content, in one of FORMATS."""
    if kind in PICTURES:
        return render(skill_graph(skill), kind)
    if kind == "dot":
        return to_dot(skill_graph(skill)).encode()
    if unfit := [step for step in skill.model.steps if any(ch < " " and ch not in "\t\n\r" for ch in step)]:
        raise SkillError(f"XML cannot hold the control character in the step {unfit[0]!r}.")
    from pm4py.objects.bpmn.exporter.variants import etree
    from pm4py.objects.petri_net.exporter.variants import pnml
    from pm4py.objects.process_tree.exporter.variants import ptml

    if kind == "pnml":
        return pnml.export_petri_as_string(*nets.petri_net(skill.model))
    if kind == "ptml":
        return ptml.export_tree_as_string(nets.process_tree(skill.model))
    return etree.get_xml_string(_bpmn(skill))


def _bpmn(skill: Skill) -> Any:
    """pm4py's own layout needs a Graphviz on the PATH, so the diagram takes the positions of the picture."""
    from pm4py.objects.bpmn.obj import BPMN

    flow, placed, diagram = flow_of(skill), layout(skill_graph(skill)), BPMN()
    nodes = []
    for number, (kind, name, box) in enumerate(zip(flow.kinds, flow.names, placed["nodes"], strict=True)):
        if kind in (START, END, STEP):
            make = {START: BPMN.NormalStartEvent, END: BPMN.NormalEndEvent, STEP: BPMN.Task}[kind]
            node = make(id=f"n{number}", name=name or kind)
        else:
            splits = sum(source == number for source, _ in flow.arrows) > 1
            direction = BPMN.Gateway.Direction["DIVERGING" if splits else "CONVERGING"]
            make = BPMN.ParallelGateway if kind == PARALLEL else BPMN.ExclusiveGateway
            node = make(id=f"n{number}", gateway_direction=direction)
        diagram.add_node(node)
        x, y, width, height = box
        width = width if kind == STEP else height
        node.set_x(x - width // 2)
        node.set_y(y - height // 2)
        node.set_width(width)
        node.set_height(height)
        nodes.append(node)
    for number, ((source, target), (curve, tip, _)) in enumerate(zip(flow.arrows, placed["edges"], strict=True)):
        arrow = BPMN.SequenceFlow(nodes[source], nodes[target], id=f"f{number}")
        diagram.add_flow(arrow)
        arrow.del_waypoints()
        for point in [*curve[:-1:3], tip]:
            arrow.add_waypoint(tuple(point))
    return diagram
