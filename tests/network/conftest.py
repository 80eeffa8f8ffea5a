import pytest

from convgen.network.passes import packing, tiles, tiling


@pytest.fixture
def small_tiles(monkeypatch):
    """Cut small tensors into tiles, as large ones are."""
    monkeypatch.setattr(tiling, "_LARGE", 600)
    monkeypatch.setattr(packing, "_MANY_ROWS", 30)
    small = {"_TILE": 600, "_LEAST_POSITIONS": 4, "_LEAST_ROWS": 3, "_LEAST_PER_WEIGHT": 1}
    for name, value in (
        small | {"_LEAST_RUNS": 2, "_MOST_RUNS": 4, "_LEAST_PER_PACKED": 1}
    ).items():
        monkeypatch.setattr(tiles, name, value)
