"""The `lungnode` command. Each command imports what is slow only when it runs."""

from dicomnode.cli.app import main

__all__ = ["main"]
