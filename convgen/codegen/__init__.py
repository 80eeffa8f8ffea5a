"""Problem in, text out: targets, schedules, printers and rendering."""
