"""What `convgen bench` measures, and how. Only the command line is public."""
