"""The recipes of apps.md run: its Python, and then its C and its JavaScript on what that built."""

import shutil
import subprocess

import pytest
from test_snippets import APPS, BLOCK, run

MAIN = """
#include <stdio.h>

int main(void)
{
    static char asset[TAGGER_STATE_BYTES];
    static int64_t tokens[TAGGER_INPUT_0_SIZE], labels[TAGGER_INPUT_1_SIZE];
    tagger_network net;
    float loss;
    int status = start(&net, asset, fread(asset, 1, sizeof asset, stdin));
    for (int step = 0; step < 30 && !status; step++) {
        status = train(&net, NULL, tokens, labels, &loss);
        printf("%g\\n", loss);
    }
    return status;
}
"""


def source(language):
    blocks = BLOCK.finditer(APPS.read_text(encoding="utf-8"))
    return "\n".join(block["text"] for block in blocks if block["language"] == language)


def assert_learns(command, folder, **options):
    said = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, **options).stdout
    losses = list(map(float, said.split()))
    assert losses[-1] < losses[0] / 4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    done = run(APPS, folder := tmp_path_factory.mktemp("recipes"))
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return folder


def test_c(folder):
    (folder / "app.c").write_text(source("c") + MAIN)
    module = folder / "generated/tagger"
    command = ["cc", "-Wall", "-Werror", f"-I{module}", "app.c", module / "libtagger.a", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    assert_learns(["./a.out"], folder, input=(module / "initial.state").read_bytes())


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_javascript(folder):
    (folder / "app.mjs").write_text(source("js"))
    assert_learns(["node", "app.mjs"], folder)
