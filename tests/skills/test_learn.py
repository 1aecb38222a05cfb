"""Discovery, schedules, and changes to a library."""

import json

import pandas as pd
import pytest

from pm_agents.api.skills import skills_add, skills_learn, skills_list, skills_remove
from pm_agents.eventlog import columns as c
from pm_agents.eventlog.table import build_table
from pm_agents.skills.library import load_library
from pm_agents.skills.plans import SkillError
from tests.helpers import log_of


def calls(*steps):
    """`"c:a,b"` is the step c with the results of a and b as its arguments."""
    parts = (step.partition(":") for step in steps)
    return [
        {"step": name, "arguments": [f"<{x}>" for x in used.split(",") if x] or ["x.txt"]} for name, _, used in parts
    ]


def test_the_miner_finds_parallel_steps_choices_and_loops(learn):
    assert str(learn("a b c d", "a c b d").model) == "->( 'a', +( 'b', 'c' ), 'd' )"
    assert str(learn("a b d", "a c d").model) == "->( 'a', X( 'b', 'c' ), 'd' )"
    assert str(learn("a b", "a c a b").model) == "->( *( 'a', 'c' ), 'b' )"


def test_steps_that_differ_only_in_case_or_spacing_are_one(learn, caplog):
    skill = learn(["Send Email", "v1-11"], ["send_email", "v11-1"], ["Send Email", "v1-11"])
    assert skill.model.steps == {"Send Email", "v1-11", "v11-1"}
    assert "'send_email' is 'Send Email'" in caplog.text


def test_the_noise_threshold_leaves_out_rare_behaviour(learn):
    plans = ["a b c"] * 19 + ["a c"]
    assert learn(*plans).checker.fitness(["a", "c"]) == 1
    assert str(learn(*plans, noise=0.2).model) == "->( 'a', 'b', 'c' )"


def test_data_flow_shows_parallel_steps_that_no_order_shows(learn):
    plan = calls("a", "b:a", "c:a", "d:b,c")
    schedule = learn(plan).schedule()
    assert schedule.stages == (("a",), ("b", "c"), ("d",))
    assert (schedule.parallel, schedule.critical_path) == ((("b", "c"),), ("a", "b", "d"))
    assert learn(plan, data_flow=False).schedule().parallel == ()


def test_the_majority_of_plans_decides_a_dependency(learn):
    chain, fork = calls("a", "b:a", "c:b"), calls("a", "b:a", "c:a")
    assert str(learn(chain, chain, fork).model) == "a -> b; b -> c"
    assert str(learn(chain, fork, fork).model) == "a -> b; a -> c"


def test_majorities_that_form_a_circle_still_give_a_dag(learn):
    skill = learn(calls("a", "b:a", "c:b"), calls("b", "c:b", "a:c"), calls("c", "a:c", "b:a"))
    assert len(skill.model.edges) == 2


def test_a_step_without_arguments_keeps_its_place(learn):
    assert learn([*calls("a", "b:a"), "notify", *calls("c:a")]).schedule().parallel == ()


def test_data_flow_also_shapes_a_tree_with_a_choice(learn):
    skill = learn(calls("a", "b:a", "c:a", "d:b,c"), calls("a", "b:a", "c:a", "e:b,c"))
    assert str(skill.model) == "->( 'a', +( 'b', 'c' ), X( 'd', 'e' ) )"
    assert skill.schedule().parallel == (("b", "c"),)


def test_steps_that_are_hardly_ever_swapped_do_not_run_in_parallel(learn):
    assert learn(*["write review"] * 30, "review write").schedule().stages == (("write",), ("review",))


def test_turns_of_a_loop_do_not_overlap(tmp_path):
    skill = skills_add(tmp_path / "lib", "s", tree="*(+(a, b), c)").library["s"]
    assert skill.schedule(list("abcba")).stages == (("a", "b"), ("c",), ("b", "a"))


def test_a_log_gives_skills_of_its_well_scored_conversations():
    table = log_of(
        q1="START a b COMPLETE:9", q2="START a b COMPLETE:8", q3="START c COMPLETE:2", q4="START d COMPLETE:7"
    )
    table[c.CATEGORY] = table[c.CASE].map({"q4": "other"}).fillna("main")
    library = skills_learn(table).library
    assert {name: skill.typical_plan for name, skill in library.skills.items()} == {"main": ("a", "b"), "other": ("d",)}
    assert list(skills_learn(table, min_score=8).library.skills) == ["main"]
    assert list(skills_learn(table, key="Question", min_score=0).library.skills) == ["q1", "q2", "q3", "q4"]
    with pytest.raises(SkillError, match="no column named 'kind'"):
        skills_learn(table, key="kind")


def test_a_csv_log_with_a_skill_column_is_ordered_by_its_times(tmp_path):
    rows = ["case,activity,timestamp,skill", "1,b,2026-01-02,s", "1,a,2026-01-01,s", "2,c,2026-01-01,t"]
    (tmp_path / "log.csv").write_text("\n".join(rows))
    assert skills_learn(tmp_path / "log.csv").library["s"].typical_plan == ("a", "b")
    (tmp_path / "log.csv").write_text("\n".join(rows).replace("2,c", "1,c"))
    with pytest.raises(SkillError, match="several values of 'skill'"):
        skills_learn(tmp_path / "log.csv")


def test_failed_conversations_are_not_learned_from_even_if_most_failed():
    table = log_of(q1="a COMPLETE:1", q2="b COMPLETE:0", q3="b COMPLETE:0")
    assert skills_learn(table).library["test"].model.steps == {"a"}


def test_parallel_turns_and_durations_carry_over_from_a_log():
    events = pd.DataFrame({c.CASE: "q", c.ROLE: list("abcd"), c.STEP: [0, 1, 1, 2], c.DURATION: [1.0, 2.0, 5.0, 1.0]})
    schedule = skills_learn(build_table(events, run="r")).library["r"].schedule()
    assert (schedule.parallel, schedule.critical_path, schedule.critical_seconds) == ((("b", "c"),), tuple("acd"), 7)


def test_a_library_grows_and_counts_no_source_twice(tmp_path):
    path = tmp_path / "lib"
    first, second = ([{"skill": "s", "text": "t", "plans": [plan]}] for plan in (["a", "b"], ["b", "a"]))
    for source in (first, second, first, [{"skill": "other", "plan": ["x"]}]):
        skills_learn(source, output=path)
    assert [(s.skill, s.plans, s.tree) for s in skills_list(path).skills] == [
        ("s", 2, "+( 'a', 'b' )"),
        ("other", 1, "'x'"),
    ]
    assert skills_learn(first, output=path, replace=True).library["s"].examples.variants.total() == 1
    assert list(skills_remove(path, "s").library.skills) == ["other"]


def test_an_experts_model_outlasts_further_learning(tmp_path):
    skills_learn([{"skill": "s", "text": "old", "plan": ["a", "b"]}], output=tmp_path)
    skills_add(tmp_path, "s", dag=[("b", "a"), ("b", "c")])
    skills_learn([{"skill": "s", "plan": ["a", "z"]}], output=tmp_path)
    skill = load_library(tmp_path / "skills.json")["s"]
    assert (str(skill.model), skill.examples.texts, skill.examples.variants.total()) == ("b -> a; b -> c", ("old",), 2)


def test_bad_input_leaves_the_library_and_other_files_alone(cli, tmp_path, samples):
    assert cli("skills", "learn", samples / "office-plans.jsonl", "-o", "lib.json").exit_code == 0
    (tmp_path / "notes.json").write_text('{"mine": 1}')
    before = {path: path.read_bytes() for path in tmp_path.glob("*.json")}
    for args, message in (
        (["add", "lib.json", "s", "--dag", "a -> b -> a"], "cycle: a -> b -> a"),
        (["learn", samples / "office-plans.jsonl", "-o", "notes.json"], "not a skill library"),
        (["learn", samples / "office-plans.jsonl", "-o", "lib.json", "--noise", "20"], "from 0 to 1"),
        (["learn", "lib.json", "-o", "lib.json"], "is an input"),
        (["remove", "lib.json", "book_trip", "book_tip"], "Did you mean 'book_trip'"),
    ):
        result = cli("skills", *args)
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert {path: path.read_bytes() for path in tmp_path.glob("*.json")} == before


def test_the_listing_shows_parallel_steps_and_the_critical_path(cli):
    cli("skills", "add", "lib.json", "trip", "--dag", "a -> b -> c -> e; a -> d -> e", "--text", "Travel [bold]")
    assert "Travel [bold]" in cli("skills", "list", "lib.json").stdout
    shown = cli("skills", "list", "lib.json", "trip").stdout
    assert "b and d; d and c" in shown
    assert "a -> b -> c -> e (4 of 5 steps)" in shown
    assert json.loads(cli("skills", "list", "lib.json", "--json").stdout)["skills"][0]["origin"] == "expert"
