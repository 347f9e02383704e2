"""Tenterhook in front of other hosts and tools. Each module needs the extra of its own name."""
