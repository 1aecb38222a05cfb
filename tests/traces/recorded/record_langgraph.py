"""Needs langgraph 1.3.6, langgraph-swarm 0.1.0, langgraph-supervisor 0.0.31, langchain-openai 1.8.11 and
openinference-instrumentation-langchain 0.1.90.
"""

from langchain.agents import create_agent
from langchain_core.load import dumpd
from langchain_core.messages import messages_to_dict
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm
from openinference.instrumentation.langchain import LangChainInstrumentor
from stub import TASK, Stub, calculate, console_form, save, tracing

provider, exporter = tracing()
LangChainInstrumentor().instrument(tracer_provider=provider)
THREAD = {"configurable": {"thread_id": "thread-1"}}


def model(stub):
    return ChatOpenAI(model="stub", base_url=stub.url)


def agent(stub, name, *targets):
    tools = [calculate, *(create_handoff_tool(agent_name=target) for target in targets)]
    return create_agent(model(stub), tools, system_prompt=f"You are {name}.", name=name)


def run(graph):
    exporter.clear()
    app = graph.compile(checkpointer=InMemorySaver())
    return app, app.invoke({"messages": [("user", TASK)]}, THREAD)["messages"]


stub = Stub(planner=[["transfer_to_solver"], "42."], solver=[["calculate"], ["transfer_to_planner"]])
members = [agent(stub, "planner", "solver"), agent(stub, "solver", "planner")]
app, messages = run(create_swarm(members, default_active_agent="planner"))
expected = "planner solver planner", stub.billed
save("langgraph-swarm.json", messages_to_dict(messages), *expected)
save("langgraph-swarm-dumpd.json", dumpd({"messages": messages}), *expected)
save("langgraph-swarm-spans.jsonl", console_form(exporter.get_finished_spans()), *expected)

stub = Stub(supervisor=[["transfer_to_solver"], ["transfer_to_critic"], "42."], solver=["42."], critic=["Fine."])
members = [agent(stub, "solver"), agent(stub, "critic")]
app, messages = run(create_supervisor(members, model=model(stub), prompt="You are supervisor."))
expected = "supervisor solver supervisor critic supervisor", stub.billed
save("langgraph-supervisor.json", {"messages": [message.model_dump() for message in messages]}, *expected)

stub = Stub(planner=["Multiply."], solver=["42."], critic=["Mind the sign."], writer=["42."])
graph = StateGraph(MessagesState)
for name in stub.script:
    graph.add_node(name, lambda state, name=name: {"messages": [model(stub).invoke(f"You are {name}.")]})
for edge in [(START, "planner"), ("planner", "solver"), ("planner", "critic"), (["solver", "critic"], "writer")]:
    graph.add_edge(*edge)
app, messages = run(graph)
expected = "planner critic+solver writer", stub.billed
save("langgraph-nodes-spans.jsonl", console_form(exporter.get_finished_spans()), *expected)
save("langgraph-nodes-history.json", dumpd([shot._asdict() for shot in app.get_state_history(THREAD)]), *expected)
