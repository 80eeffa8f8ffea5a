"""From a network's steps to the text of its module."""
