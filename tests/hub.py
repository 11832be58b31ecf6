"""A small stand-in for the Hugging Face hub, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "1" * 40


@contextmanager
def serving(root, cache):
    """Yields the environment that leads to it, and the list of paths asked for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.asked = root, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            yield {"HF_ENDPOINT": address, "HF_HOME": str(cache)}, server.asked
        finally:
            server.shutdown()


class Hub(BaseHTTPRequestHandler):
    """Serves the folder `server.root` as the data set, or the model, lab/speech."""

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        path, root = unquote(urlsplit(self.path).path), self.server.root
        self.server.asked.append(path)
        if match := re.fullmatch(r"(?:/datasets)?/lab/speech/resolve/\w+/(.+)", path):
            file = root / match[1]
            self.answer(file.read_bytes() if file.is_file() else None)
        elif match := re.fullmatch(r"/api/\w+/lab/speech/tree/\w+/?(.*)", path):
            below = (root / match[1]).glob("**/*" if "recursive=true" in self.path.lower() else "*")
            self.answer(json.dumps(list(map(self.entry, below))).encode())
        else:
            files = [str(p.relative_to(root)) for p in root.rglob("*") if p.is_file()]
            about = {
                "id": "lab/speech",
                "sha": COMMIT,
                "siblings": [{"rfilename": f} for f in files],
            }
            self.answer(json.dumps(about).encode())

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
