"""Needs ag2[openai] 0.14.0 and opentelemetry-exporter-otlp-proto-grpc 1.46.2, which it imports and does not use."""

from autogen import ConversableAgent, GroupChat, GroupChatManager, LLMConfig
from autogen.opentelemetry import instrument_agent, instrument_llm_wrapper
from autogen.opentelemetry.instrumentators.pattern import instrument_groupchat
from stub import TASK, Stub, console_form, save, tracing

SPEAKERS = "planner solver critic solver"
stub = Stub(selector=SPEAKERS.split(), planner=["Multiply."], solver=["41.", "42."], critic=["Sure?"])
llm = LLMConfig({"model": "stub", "base_url": stub.url, "api_key": "none", "price": [0, 0]})
members = [ConversableAgent(name, f"You are {name}.", llm_config=llm) for name in ("planner", "solver", "critic")]
starter = ConversableAgent("starter", human_input_mode="NEVER")
chat = GroupChat(members, max_round=5)
manager = GroupChatManager(chat, llm_config=llm, silent=True)

provider, exporter = tracing()
instrument_llm_wrapper(tracer_provider=provider)
instrument_groupchat(chat, tracer_provider=provider)
for member in [starter, manager, *members]:
    instrument_agent(member, tracer_provider=provider)

starter.initiate_chat(manager, message=TASK, silent=True)
save("ag2-groupchat.json", chat.messages, SPEAKERS)
save("ag2-spans.jsonl", console_form(exporter.get_finished_spans()), SPEAKERS, stub.billed)
