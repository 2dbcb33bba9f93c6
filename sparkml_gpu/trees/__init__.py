"""The tree engine. It needs no Spark."""
