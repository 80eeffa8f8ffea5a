"""Cutting rendered C down to what is used. This reads the templates' C, not all of the language."""
