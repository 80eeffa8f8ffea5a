"""Plans and relations in, text out: the targets, the printers and rendering."""
