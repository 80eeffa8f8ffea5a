"""From a framework's operators to the IR's builder."""
