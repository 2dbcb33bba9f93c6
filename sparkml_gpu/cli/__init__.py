"""The `sparkml-gpu` command."""
