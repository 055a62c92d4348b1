import runpy
from pathlib import Path

from graphlathe.pipeline import list_rules


def test_every_rule_has_a_case_where_it_fires_and_one_where_it_must_not():
    files = set(Path(__file__).parent.glob("test_*.py")) - {Path(__file__)}
    cases = [case for file in files for case in runpy.run_path(str(file))["CASES"]]
    rules = {info.name for info in list_rules() if info.kind == "rule" and info.family != "effects"}  # see test_effects
    assert rules - {case.rule for case in cases if case.to is not None} == set()
    assert rules - {case.rule for case in cases if case.to is None} == set()
    assert {case.rule for case in cases} <= {info.name for info in list_rules()}


def test_the_list_in_the_docs_is_current():
    docs = Path(__file__).parents[2] / "docs"
    assert (docs / "rules.md").read_text("utf-8") == runpy.run_path(str(docs / "list_rules.py"))["page"](), (
        "run `make docs`"
    )
