"""Run the commands and the Python of the how-to pages, in the order in which they stand."""

import re

import pytest

from tests.helpers.commands import run_line
from tests.helpers.paths import MODELS, ROOT


@pytest.mark.parametrize("page", ["inspect", "rewrite", "weights", "compare"])
def test_the_page_works_as_written(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").symlink_to(MODELS)
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL)
    assert {"sh", "python"} <= {language for language, _ in blocks}
    for language, code in blocks:
        if language == "python":
            exec(code, {})
        elif language == "sh":
            for line in code.splitlines():
                result, stated = run_line(line), re.search(r"# exit status (\d)", line)
                assert result.exit_code == int(stated[1] if stated else 0), f"{line}\n{result.output}"
        else:
            assert set(code.splitlines()) <= {line.rstrip() for line in result.output.splitlines()}
