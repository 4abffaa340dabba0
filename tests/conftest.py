import json

import pytest

from tercet.cli.main import main


@pytest.fixture
def tercet(capsys):
    """Runs a command with --json, and returns its status and its result."""

    def run(*arguments):
        status = main([*map(str, arguments), "--json"])
        return status, json.loads(capsys.readouterr().out)

    return run
