"""Two ways to run a steered model behind one interface, and the clean pass that both use."""
