"""The manual's snippets and the docstrings' examples run, and the manual's links lead somewhere.

A page's `python` blocks, and the `convgen` lines of its `sh` blocks, run in order in one process
and an empty folder. `<!-- not run: reason -->` on the line before a block leaves it out.
"""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import convgen
from convgen.inspection import explain
from convgen.runtime import conv

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
APPS = ROOT / "docs/apps.md"  # test_app_recipes.py runs it, and goes on from there
BLOCK = re.compile(
    r"^(?P<skip> *<!-- not run: [^\n]+ -->\n)?"
    r"(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


def program(page):
    """A page as one Python program, whose errors name the page's own lines."""
    text = page.read_text(encoding="utf-8")
    steps = []
    for block in BLOCK.finditer(text):
        source = re.sub(f"(?m)^{block['indent']}", "", block["text"])
        if block["skip"]:
            continue
        if block["language"] == "python":
            source = "\n" * text.count("\n", 0, block.start("text")) + source
            steps.append(f"exec(compile({source!r}, {str(page)!r}, 'exec'))")
        elif block["language"] == "sh":
            for line in re.findall(r"(?m)^convgen\b.*", source.replace("\\\n", " ")):
                steps.append(f"__import__('subprocess').run({line!r}, shell=True, check=True)")
                steps.append("__import__('importlib').invalidate_caches()")
    return "\n".join(steps)


def run(page, folder):
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    return subprocess.run(
        [sys.executable, "-c", program(page)],
        cwd=folder,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
        timeout=900,
    )


@pytest.mark.parametrize(
    "page", [it for it in PAGES if program(it) and it != APPS], ids=lambda page: page.name
)
def test_snippets(page, tmp_path):
    done = run(page, tmp_path)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


@pytest.mark.parametrize("block", ["python\nassert False", "sh\nconvgen --no-such-flag"])
def test_a_broken_snippet_fails_unless_it_is_marked(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"Text.\n\n```{block}\n```\n")
    assert run(page, tmp_path).returncode != 0
    page.write_text(f"<!-- not run: broken -->\n```{block}\n```\n")
    assert run(page, tmp_path).returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "home", [conv, convgen.Conv.explain, explain, convgen.grad], ids=lambda home: home.__name__
)
def test_docstrings(home):
    names = {"np": np, "Conv": convgen.Conv}
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(home, extraglobs=names):
        runner.run(test)
    assert runner.tries and not runner.failures
