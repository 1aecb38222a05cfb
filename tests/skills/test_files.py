"""Plans and queries as people save them, the stored library, and exports."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pm_agents.api.skills import skills_add, skills_export, skills_find, skills_learn, skills_list
from pm_agents.skills import nets
from pm_agents.skills.library import Library, load_library, save_library, serialised
from pm_agents.skills.plans import SkillError
from pm_agents.skills.queries import read_queries


def contents(library):
    return {name: (str(s.model), s.examples.texts, s.examples.plans) for name, s in library.skills.items()}


@pytest.mark.parametrize("name", ["plans-windows.jsonl", "plans-array.json", "plans-steps.csv", "plans-rows.csv"])
def test_rough_plan_files_give_the_clean_library(samples, name):
    clean = skills_learn(samples / "rough" / "plans.jsonl").library
    assert str(clean["café"].model) == "->( +( 'grind', 'heat water' ), 'brew' )"
    assert contents(skills_learn(samples / "rough" / name).library) == contents(clean)


@pytest.mark.parametrize("name", ["queries-windows.jsonl", "queries-sheet.csv"])
def test_rough_query_files_give_the_clean_queries(samples, name):
    clean = read_queries(samples / "rough" / "queries.jsonl")
    assert [query.plan for query in clean] == [("grind", "brew"), (), ("搜索",)]
    assert read_queries(samples / "rough" / name) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"skill": "a", "plans": [["x"]]}\n\n{"skill": "b", "plans": [["x"]\n', "starts on line 3"),
        ('{"skill": "a", "plans": [["x"]]}\n{"plans": [["x"]]}', 'line 2: "skill" is missing'),
        ('{"skill": "a", "plans": ["x", "y"]}', "list of plans"),
        ('{"skill": "a", "plans": [["x", null]]}', "not the name of a step"),
        ('{"skill": "a", "plans": []}', "no plan has a step"),
        ('{"skill": "a", "plans": ' + "[" * 10**5, "nested too deeply"),
        ("skill,case,step\na,1,x\n\na,,y\n", 'line 4: "case" is missing'),
    ],
    ids=range(7),
)
def test_a_bad_plan_file_is_refused_with_its_place(tmp_path, content, message):
    (tmp_path / "plans").write_text(content)
    with pytest.raises(SkillError, match=message):
        skills_learn(tmp_path / "plans")


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["a", "<a>", "b", " ", "[1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["step", "arguments", "a"]), inner),
)


@given(values, values)
def test_any_record_gives_a_skill_or_a_clear_error(text, plans):
    try:
        library = skills_learn([{"skill": "s", "text": text, "plans": [plans]}]).library
    except SkillError as error:
        assert str(error).startswith("record 1")
    else:
        assert library["s"].model.steps


names = st.text(min_size=1, max_size=4).filter(str.strip)


@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "skill": names,
                "text": st.text(),
                "plans": st.lists(st.lists(names, min_size=1, max_size=4), min_size=1, max_size=3),
            }
        ),
        min_size=1,
        max_size=3,
    )
)
def test_a_library_reads_back_equal(tmp_path_factory, records):
    learned = skills_learn(records, output=tmp_path_factory.mktemp("library"))
    assert load_library(learned.path) == learned.library


def test_the_stored_library_opens_whole(samples):
    library = load_library(samples / "library-v1.json")
    assert serialised(library) == (samples / "library-v1.json").read_bytes()
    origins = [skill.origin for skill in skills_list(library).skills]
    assert origins == ["inductive miner", "data flow", "inductive miner", "expert"]
    assert (library.embeddings.model, len(library["podcast"].vector)) == ("bag-of-words", 128)
    assert library["review"].schedule().critical_seconds == 5
    assert skills_find(library, "transcribe the episode", use_embeddings=False).results[0].matches[0].skill == "podcast"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', "library format 2 is newer than format 1"),
        ('"origin":"expert"', '"origin":"oracle"', "damaged"),
        ('"needs":[[],[0]', '"needs":[[],[7]', "damaged"),
        ("\n]}", "", "not a skill library"),
    ],
)
def test_a_newer_or_damaged_library_is_refused(samples, tmp_path, old, new, message):
    (tmp_path / "lib").write_text((samples / "library-v1.json").read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(SkillError, match=message):
        load_library(tmp_path / "lib")


@pytest.mark.parametrize(
    "model", [{"tree": "->('<a> & é', +(b, X(c, tau)), *(d, e))"}, {"dag": "a -> c; b -> c; b -> d"}]
)
def test_exports_hold_the_same_behaviour(tmp_path, model):
    import pm4py

    skill = skills_add(tmp_path / "lib", "../s", **model).library["../s"]
    files = {path.suffix: str(path) for path in skills_export(tmp_path / "lib", output=tmp_path / "out").files}
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"s.pnml", "s.bpmn"} | (
        {"s.ptml"} if "tree" in model else set()
    )
    plans = [list(plan) for plan in ("abcd", "bdac", "cdab")] + [["<a> & é", *plan] for plan in ("bded", "cbd", "bcde")]
    for net in (pm4py.read_pnml(files[".pnml"]), pm4py.convert_to_petri_net(pm4py.read_bpmn(files[".bpmn"]))):
        assert nets.alignment_fitness(net, plans) == pytest.approx(list(map(skill.checker.fitness, plans)))
    if "tree" in model:
        again = skills_add(tmp_path / "lib", "again", tree=files[".ptml"]).library["again"]
        assert list(map(again.checker.fitness, plans)) == list(map(skill.checker.fitness, plans))


@pytest.mark.parametrize("content", [None, "", "<ptml/>", "<ptml><processTree root='x'/></ptml>"])
def test_a_bad_ptml_file_is_one_line(cli, tmp_path, content):
    if content is not None:
        (tmp_path / "t.ptml").write_text(content)
    result = cli("skills", "add", "lib", "s", "--tree", "t.ptml")
    assert (result.exit_code, result.stderr[:14]) == (2, "Error: t.ptml:")


def test_a_picture_keeps_names_as_text(cli, tmp_path):
    cli("skills", "add", "lib", "s", "--tree", "+(<script>x, b)")
    assert cli("skills", "draw", "lib", "s", "-o", "s.svg").exit_code == 0
    assert "&lt;script&gt;x" in (tmp_path / "s.svg").read_text("utf-8")
    assert json.loads(cli("skills", "draw", "lib", "-o", "all", "--json").stdout) == {"files": ["all/s.svg"]}


def test_an_empty_library_says_so(tmp_path):
    with pytest.raises(SkillError, match="has no skills"):
        skills_find(save_library(Library(), tmp_path), "anything")


def test_edits_at_once_all_arrive_and_leave_only_the_library(tmp_path):
    path = tmp_path / "library" / "skills.json"
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda number: skills_add(path, f"skill {number}", dag="a -> b"), range(24)))
    assert len(load_library(path).skills) == 24
    assert sys.platform == "win32" or list(path.parent.iterdir()) == [path]
