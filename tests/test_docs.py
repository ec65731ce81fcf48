"""The examples that users read all run."""

import re
from pathlib import Path

import pytest

from tests.helpers import run_python

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    exec(compile("\n".join(blocks), page.name, "exec"), {})


def test_demo():
    output = run_python("-m", "jaxstat")
    assert re.search(
        r"Device: +\w+:0.*glucose +0\.\d+ +0\.\d+.*weight.*North.*Time: \d", output, re.DOTALL
    )
