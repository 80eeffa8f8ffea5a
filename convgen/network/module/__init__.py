"""A network as a stand-alone module: its state, optimisers, C interface and Python class."""
