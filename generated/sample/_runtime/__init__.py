"""The part of the runtime that this module uses."""
