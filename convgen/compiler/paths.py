"""Where the generator's own files are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def templates() -> Path:
    """The templates: inside the package in a wheel, beside it in a checkout."""
    inside = PACKAGE / "templates"
    return inside if inside.is_dir() else PACKAGE.parent / "templates"
