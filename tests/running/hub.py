"""A stand-in for the Hugging Face hub on the loopback interface, which serves folders as repositories."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_madeUpForTheseTests"
_PATH = re.compile(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)/?(.*))?")


def commit_of(folder):
    return hashlib.sha1(str(folder).encode()).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = {}  # name → revision → folder
        self.gated, self.failing, self.requests = set(), set(), []
        self.closed = set()  # to a token without access to gated repositories


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        name, action, revision, file = _PATH.fullmatch(unquote(urlsplit(self.path).path)).groups()
        if name not in hub.repositories:
            return self._answer(401, {"X-Error-Code": "RepoNotFound"})
        folders = hub.repositories[name] | {commit_of(folder): folder for folder in hub.repositories[name].values()}
        if not (folder := folders.get(revision or "main")):
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        if action == "tree":
            listing = [
                {"type": "file", "path": path.name, "size": path.stat().st_size, "oid": commit_of(path)}
                for path in folder.iterdir()
            ]
            return self._answer(200, {}, json.dumps(listing).encode())
        if action != "resolve":
            return self._answer(200, {}, json.dumps({"id": name, "sha": commit_of(folder)}).encode())
        if name in hub.closed:
            return self._answer(403, {})
        if name in hub.gated and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self._answer(401, {"X-Error-Code": "GatedRepo", "X-Error-Message": self.headers["Authorization"]})
        if file in hub.failing and self.command == "GET":
            return self._answer(400, {})
        headers = {"X-Repo-Commit": commit_of(folder), "ETag": commit_of(folder / file)}
        return self._answer(200, headers, (folder / file).read_bytes())

    do_HEAD = do_GET

    def _answer(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass
