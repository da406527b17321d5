import re

import typer

from hocket.cli.app import app
from support.commands import hocket


def test_the_help_lists_every_command_once_under_a_heading():
    sections = hocket("--help").stdout.partition("\nCommands:\n")[2]
    listed = re.findall(r"^  ([a-z][\w-]*)", sections, re.MULTILINE)
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)
    assert re.search(r"^Predict and measure:\n  simulate ", sections, re.MULTILINE)
