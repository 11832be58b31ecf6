"""Hub data sets, through the real libraries, from a small stand-in for the hub on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

import forms
from asrtune.errors import UserError
from helpers import experiment, prepare, run_sh, tables

COMMIT = "1" * 40
CARD = """---
configs:
- config_name: it
  data_files:
  - {split: train, path: data/train-*}
  - {split: validation, path: data/validation-*}
  - {split: test, path: data/test-*}
  - {split: other, path: data/test-*}
- config_name: de
  data_files:
  - {split: train, path: data/test-*}
---
"""


class Hub(BaseHTTPRequestHandler):
    """Serves the folder `server.root` as the data set lab/speech."""

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        path, root = unquote(urlsplit(self.path).path), self.server.root
        self.server.asked.append(path)
        if match := re.fullmatch(r"/datasets/lab/speech/resolve/\w+/(.+)", path):
            file = root / match[1]
            self.answer(file.read_bytes() if file.is_file() else None)
        elif match := re.fullmatch(r"/api/datasets/lab/speech/tree/\w+/?(.*)", path):
            below = (root / match[1]).glob("**/*" if "recursive=true" in self.path.lower() else "*")
            self.answer(json.dumps(list(map(self.entry, below))).encode())
        else:
            self.answer(json.dumps({"id": "lab/speech", "sha": COMMIT}).encode())

    def entry(self, path):
        kind, name = "directory" if path.is_dir() else "file", path.relative_to(self.server.root)
        return {"type": kind, "path": str(name), "size": path.stat().st_size, "oid": COMMIT}

    def answer(self, body):
        self.send_response(404 if body is None else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-Error-Code", "EntryNotFound" if body is None else "")
        self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def repository(tmp_path, clips):
    forms.write(tmp_path / "repository/README.md", CARD)
    return forms.parquet(tmp_path / "repository", clips)


def test_only_the_splits_asked_for_are_downloaded(tmp_path, repository, mini, clips):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.asked = repository, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = ["--data", "hf:lab/speech:it:train+validation", "--lang", "it", "--model", mini]
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "cache"),
        }
        result = run_sh(tmp_path, *options, "--stop_stage", 1, **hub)
        server.shutdown()
    assert result.returncode == 0, result.stderr
    prepared = {key for texts in tables(experiment(tmp_path), "text").values() for key in texts}
    assert prepared == {clip.id for clip in clips if clip.split != "test"}
    assert not any("resolve" in path and "test-" in path for path in server.asked)


def test_a_config_brings_its_own_splits(tmp_path, repository, expected):
    chosen = prepare(tmp_path, data=f"hf:{repository}:it")
    assert tables(chosen, "text", "utt2digest") == tables(expected, "text", "utt2digest")


def test_an_audiofolder_by_name(tmp_path, clips, expected):
    chosen = prepare(tmp_path, data=f"hf:{forms.audiofolder(tmp_path / 'in', clips)}")
    assert tables(chosen, "text", "utt2digest") == tables(expected, "text", "utt2digest")


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("", "'it', 'de'"),
        (":sv", "'sv' not found"),
        (":it:train+dev", "no split 'dev', only train"),
    ],
)
def test_a_wrong_config_or_split_is_named(tmp_path, repository, suffix, message):
    with pytest.raises(UserError, match=message):
        prepare(tmp_path, data=f"hf:{repository}{suffix}")
