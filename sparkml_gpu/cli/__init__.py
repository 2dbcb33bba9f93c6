"""The `sparkml-gpu` command."""

from sparkml_gpu.cli.commands import main

__all__ = ["main"]
