"""How decisions run graphs, and where those graphs can run."""
