"""Compiling a whole network: `convgen build --model`. `stages.py` lists the steps."""
