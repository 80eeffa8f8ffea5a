"""examples/deblur.py restores its photograph."""

import re
import runpy
from pathlib import Path

from matplotlib.image import imread

EXAMPLE = Path(__file__).parents[2] / "examples" / "deblur.py"


def test_deblurring_gains_ten_decibels(tmp_path, capsys):
    picture = tmp_path / "deblur.png"
    runpy.run_path(str(EXAMPLE))["main"](picture)
    blurred, restored = map(float, re.findall(r"([\d.]+) dB", capsys.readouterr().out))
    assert restored > blurred + 10
    assert imread(picture).std() > 0.1
