"""What to build, as data: a library's description, and the machines that it is for."""
