import pytest


@pytest.fixture
def on_tiny(tercet, tmp_path, monkeypatch):
    """Runs a command on the tiny preset, in an empty folder, and returns its result."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        config = [] if "--config" in arguments else ["--config", "tiny"]
        returned, result = tercet(*arguments, *config)
        assert returned == status, result
        return result

    return run
