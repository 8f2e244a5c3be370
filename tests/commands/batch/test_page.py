"""The batch's page says what to do next, in users' own words and with relative paths."""

import shlex
from pathlib import Path
from urllib.parse import unquote

import pytest
from bs4 import BeautifulSoup

from onnx_rnn.commands.batch.outcomes import Batch, OtherFiles, Outcome
from onnx_rnn.commands.batch.page import to_html
from onnx_rnn.commands.batch.paths import shortener
from onnx_rnn.core.notes import Note
from onnx_rnn.onnx_file.metadata import Layer

MARKUP = """<img src=x> "it's" &amp; {{ 1 }} #?%41"""


def page_of(models, shorten=str, **more):
    return BeautifulSoup(to_html(Batch(Path("out"), models, 1.0, **more), shorten), "html.parser")


def words(element):
    return " ".join(element.get_text().split())


def test_models_are_grouped_with_their_date_sizes_evidence_and_plots():
    good = Outcome("a", "verified", None, "a.onnx", evidence="cpu-rewritten", next_step="use", page="a.report.html")
    models = [
        good,
        Outcome("b", "refused", "Cut.", next_step="replace_file", source_bytes=21_464, command="onnx-rnn convert b"),
        Outcome("c", "refused", "Which?", next_step="add_option"),
    ]
    page = page_of(models, finished="2024-03-05T06:07:08+00:00")
    groups = [(section["id"], section.h3.text) for section in page.select("section:has(article)")]
    assert groups == [("add_option", "c"), ("replace_file", "b"), ("use", "a")]
    assert page.time.text == "2024-03-05 06:07 UTC"
    assert "21.5 kB" in words(page.find(id="replace_file"))
    assert page.pre.text == "onnx-rnn convert b"
    assert page.find("a", string="Drift plots")["href"] == "a.report.html"
    assert "rewritten in standard ops" in words(page.find(id="use"))
    assert all(page.find(id=link["href"][1:]) for link in page.select('a[href^="#"]'))


def test_users_text_stays_text():
    model = Outcome(
        MARKUP,
        "drift",
        MARKUP,
        MARKUP,
        MARKUP,
        MARKUP,
        layers=[Layer(MARKUP, "GRU", "Loop", "n", reason=MARKUP)],
        notes=[Note("warning", MARKUP), Note("info", MARKUP)],
        next_step="study_drift",
        command=MARKUP,
        page=f"javascript:{MARKUP}",
    )
    page = page_of([model, Outcome(MARKUP, "ignored", MARKUP)], other_files=[OtherFiles(MARKUP, 1, 1, [MARKUP])])
    assert not page.find("img")
    assert page.get_text().count(MARKUP) == 14
    links = [link["href"] for link in page.select("header a")]
    assert [unquote(link) for link in links] == [model.output, model.page]
    assert not set("".join(links)) & set(":#?")


def test_thousands_of_ignored_files_do_not_drown_the_page():
    page = page_of([Outcome(f"{n}.h5", "ignored", "Data.") for n in range(2000)])
    assert len(page.select("#ignored dt")) == 50
    assert "1,950 more" in words(page.find(id="ignored"))


def test_no_part_of_the_page_has_an_absolute_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = str(tmp_path / "in" / "m.h5")
    model = Outcome(path, "refused", path, notes=[Note("warning", path), Note("info", path)], next_step="inspect")
    page = page_of([model, Outcome("n", "ignored", path)], shortener([Path("in")], []))
    assert str(tmp_path) not in str(page)
    assert page.get_text().count("in/m.h5") == 5


@pytest.mark.parametrize(
    ("name", "expected"),
    [("work/m.h5", "m.h5"), ("work/-m", "./-m"), ("work 2/m", "../work 2/m"), ("Bo's in/a b", "../Bo's in/a b")],
)
def test_a_command_inside_a_message_still_works(tmp_path, monkeypatch, name, expected):
    home = tmp_path / "Al's home"
    (home / "work").mkdir(parents=True)
    monkeypatch.chdir(home / "work")
    shorten = shortener([home / "Bo's in"], [])
    assert shlex.split(shorten(shlex.join(["convert", str(home / name)]))) == ["convert", expected]
    assert shorten(f"'{home / name}' has the node '/gru/MatMul'") == f"'{expected}' has the node '/gru/MatMul'"
