"""From the one relation to a library that can be called. `stages` lists the steps."""
