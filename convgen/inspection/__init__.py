"""Showing the maths to people: `convgen.formulas`, and what `convgen formulas` prints.

`variant` gathers one pass's formulas, `evaluation` puts numbers into them, `sections` lays them
out, and `writers` and `data` turn that into text, LaTeX, Markdown or JSON.
"""
