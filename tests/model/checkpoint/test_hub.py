"""Hugging Face ids, against a small stand-in for the Hub on the loopback interface."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from damage import assert_refused, copy_of, edit_json
from families import FAMILIES
from huggingface_hub import constants, hf_hub_url

from tercet.model.checkpoint import open_checkpoint, read_architecture


class Hub(BaseHTTPRequestHandler):
    """Serves each folder of `server.root` as the repository tests/FOLDER."""

    def do_GET(self):
        route = r"(?:/api/models)?/tests/([^/]+)/(tree|resolve)/[^/?]+/?([^?]*)"
        name, action, file = re.match(route, self.path).groups()
        folder = self.server.root / name
        if self.server.down:
            self.reply(403, b"")
        elif not folder.is_dir():
            self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif action == "tree":
            files = [
                {"type": "file", "path": p.name, "size": 1, "oid": "0"} for p in folder.iterdir()
            ]
            self.reply(200, json.dumps(files).encode())
        elif (folder / "gated").exists():
            self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        elif not (folder / file).exists():
            self.reply(404, b"", {"X-Error-Code": "EntryNotFound"})
        else:
            self.server.fetched.add(file)
            data = (folder / file).read_bytes()
            headers = {"ETag": hashlib.sha1(data).hexdigest(), "X-Repo-Commit": "1" * 40}
            self.reply(200, data, headers)

    do_HEAD = do_GET

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.fetched, server.down = tmp_path, set(), False
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        assert hf_hub_url("tests/model", "config.json").startswith(endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_needed_files_are_fetched(hub):
    copy_of("llama3", hub.root)
    expected = FAMILIES["llama3"].open()
    assert read_architecture("tests/llama3") == expected.architecture
    assert hub.fetched == {"config.json"}
    assert open_checkpoint("tests/llama3").text == expected.text
    assert "reference.npz" not in hub.fetched


@pytest.mark.parametrize("source", ["tests/gguf-tq1", "tests/gguf-tq1/model.gguf"])
def test_gguf(hub, source):
    copy_of("gguf-tq1", hub.root)
    assert open_checkpoint(source).architecture == FAMILIES["gguf-tq1"].open().architecture
    assert_refused("tests/gguf-tq1/other.gguf", "no file other.gguf")


def test_the_prequantized_branch_holds_latent_weights(hub):
    edit_json(copy_of("falcon-e-latent", hub.root) / "config.json", is_bitnet_config=None)
    assert open_checkpoint("tests/falcon-e-latent@prequantized").architecture.ternary
    assert not open_checkpoint("tests/falcon-e-latent").architecture.ternary


def test_refusals_come_before_the_weights(hub):
    edit_json(copy_of("llama", hub.root) / "config.json", model_type="mamba")
    assert_refused("tests/llama", "mamba")
    folder = copy_of("qwen2", hub.root)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert_refused("tests/qwen2", "pickle")
    assert hub.fetched <= {"config.json", "generation_config.json"}


def test_gated_and_unknown_repositories(hub):
    (copy_of("llama", hub.root) / "gated").touch()
    assert_refused("tests/llama", "gated.*HF_TOKEN")
    assert_refused("tests/absent", "neither a local folder nor a Hugging Face repository")


def test_the_cache_serves_when_the_hub_does_not(hub):
    copy_of("llama", hub.root)
    expected = open_checkpoint("tests/llama")
    hub.down = True
    assert open_checkpoint("tests/llama").text == expected.text
    assert_refused("tests/qwen2", "Cannot fetch .* of tests/qwen2")
