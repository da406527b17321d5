"""Routing policies for tests, laid out as pip leaves a package, since a worker sees no patch."""

from pathlib import Path

PLUGINS = Path(__file__).parent
