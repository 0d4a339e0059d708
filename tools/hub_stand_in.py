"""A loopback stand-in for the Hugging Face Hub, with just enough of its API for the real clients.

Run it, and set the variables that it prints, to try publishing without an account. Repos live in its memory.
"""

import argparse
import base64
import contextlib
import hashlib
import json
import re
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_stand_in"
Files = dict[str, bytes]
"""The content of each file of a commit, by path."""
Answer = tuple[int, Any, dict[str, str]]
"""An HTTP status, a body (bytes, or else a JSON document) and headers."""
LARGE_FILE = 20_000
"""From this many bytes on, a file goes through Git LFS, as the Hub's large files do."""


@dataclass
class Repo:
    """A dataset repo: its commits by hash, and the commit that each branch and tag names."""

    private: bool
    commits: dict[str, Files] = field(default_factory=dict)
    refs: dict[str, str] = field(default_factory=dict)

    def commit(self, files: Files) -> str:
        """Add a commit with these files to `main`, and return its hash."""
        self.refs["main"] = sha = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.commits[sha] = files
        return sha


def blob_id(content: bytes) -> str:
    """Return the hash by which Git knows a file."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def refusal(status: int, code: str) -> Answer:
    """Return an error with one of the codes that the client turns into its own exceptions."""
    return status, {"error": code}, {"X-Error-Code": code}


def lfs_id(content: bytes) -> str | None:
    """Return the hash by which Git LFS knows a file, or None if the file is too small for LFS."""
    return hashlib.sha256(content).hexdigest() if len(content) >= LARGE_FILE else None


class StandIn(ThreadingHTTPServer):
    """Serves the Hub's API on a free loopback port, from a background thread.

    A client reaches it with the variables in `environment`. Tests can read `requests` and `uploaded`, and make requests
    fail by setting `fault` or `late_fault`.
    """

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos: dict[str, Repo] = {}
        self.requests: list[tuple[str, str]] = []
        self.uploaded: list[str] = []
        self.large_files: dict[str, bytes] = {}
        self.fault: Callable[[str, str], int | Answer | None] = lambda method, path: None
        """Given a request's method and path, returns a status or a whole answer with which to fail it."""
        self.late_fault: Callable[[str, str], int | None] = lambda method, path: None
        """Returns a status that replaces the answer after the request has taken effect, as a gateway's timeout does."""
        self.environment = {
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, method: str, target: str, body: bytes, token: str) -> Answer:
        """Log a request, and return its answer or the fault that a test has asked for."""
        path = urlsplit(target).path
        self.requests.append((method, path))
        if fault := self.fault(method, path):
            return (fault, {"error": "fault"}, {}) if isinstance(fault, int) else fault
        answer = self._route(method, path, body, token, "recursive=true" in target.lower())
        return (status, {"error": "fault"}, {}) if (status := self.late_fault(method, path)) else answer

    def _route(self, method: str, path: str, body: bytes, token: str, recursive: bool) -> Answer:
        """Check a request's token, and carry it out."""
        if method == "PUT":
            self.large_files[hashlib.sha256(body).hexdigest()] = body
            return 200, {}, {}
        if token != TOKEN and method in ("POST", "DELETE") and "paths-info" not in path:
            return (
                401,
                {"error": "Invalid credentials"},
                {"X-Error-Message": "Invalid credentials in Authorization header"},
            )
        if path == "/api/validate-yaml":
            return 200, {}, {}
        if path.endswith("/info/lfs/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{self.url}/large-file"}}}
            asked = json.loads(body)["objects"]
            objects = [file if file["oid"] in self.large_files else file | upload for file in asked]
            return 200, {"transfer": "basic", "objects": objects}, {}
        if path == "/api/repos/create":
            request = json.loads(body)
            name, url = f"{request['organization']}/{request['name']}", {"url": f"{self.url}/datasets/x/y"}
            if name in self.repos:
                return 409, url, {}
            self.repos[name] = Repo(request.get("private") or request.get("visibility") == "private")
            self.repos[name].commit({})
            return 200, url, {}
        match = re.fullmatch(
            r"(?:/api)?(?:/datasets|/models)?/([^/]+/[^/]+)(?:/([\w-]+)(?:/([^/]+)(?:/(.*))?)?)?", path
        )
        if not match or not (repo := self.repos.get(match[1])) or (repo.private and token != TOKEN):
            return refusal(404, "RepoNotFound")
        revision = unquote(match[3] or "main")
        if (sha := repo.refs.get(revision, revision)) not in repo.commits:
            return refusal(404, "RevisionNotFound")
        if match[2] in ("commit", "tag"):
            return self._write(repo, method, match[2], revision, body)
        return self._read(match[1], sha, match[2] or "revision", unquote(match[4] or ""), body, recursive)

    def _write(self, repo: Repo, method: str, action: str, revision: str, body: bytes) -> Answer:
        """Make a commit, or create or delete a tag."""
        if method == "DELETE":
            del repo.refs[revision]
        elif action == "tag":
            repo.refs[json.loads(body)["tag"]] = repo.refs.get(revision, revision)
        else:
            files = dict(repo.commits[repo.refs[revision]])
            for operation in map(json.loads, body.splitlines()):
                value = operation["value"]
                if operation["key"] == "header" and value.get("parentCommit") not in (None, repo.refs[revision]):
                    return 412, {"error": "A commit has happened since. Please refresh and try again."}, {}
                if operation["key"] in ("file", "lfsFile"):
                    is_large = operation["key"] == "lfsFile"
                    files[value["path"]] = (
                        self.large_files[value["oid"]] if is_large else base64.b64decode(value["content"])
                    )
                    self.uploaded.append(value["path"])
                elif operation["key"] == "deletedFile":
                    del files[value["path"]]
            sha = repo.commit(files)
            return 200, {"commitUrl": f"{self.url}/datasets/x/y/commit/{sha}", "commitOid": sha}, {}
        return 200, {}, {}

    def _read(self, name: str, sha: str, action: str, path: str, body: bytes, recursive: bool) -> Answer:
        """Answer a request that changes nothing: a listing, a check before an upload, or a download."""
        repo = self.repos[name]
        files = repo.commits[sha]
        folders = {file[:end] for file in files for end, letter in enumerate(file) if letter == "/"}

        def entry(file: str) -> dict[str, Any]:
            content = files.get(file, b"")
            lfs = {"lfs": {"oid": oid, "size": len(content), "pointerSize": 130}} if (oid := lfs_id(content)) else {}
            return lfs | {
                "type": "file" if file in files else "directory",
                "path": file,
                "size": len(content),
                "oid": blob_id(content),
            }

        if action == "revision":
            return (
                200,
                {"id": name, "sha": sha, "private": repo.private, "siblings": [{"rfilename": f} for f in files]},
                {},
            )
        if action == "refs":
            refs = [{"name": ref, "ref": ref, "targetCommit": commit} for ref, commit in repo.refs.items()]
            return 200, {"branches": refs[:1], "tags": refs[1:], "converts": []}, {}
        if action == "preupload":
            modes = {
                file["path"]: "lfs" if file["size"] >= LARGE_FILE else "regular" for file in json.loads(body)["files"]
            }
            known = {file: {"oid": lfs_id(files[file]) or blob_id(files[file])} for file in modes if file in files}
            answers = [{"path": f, "uploadMode": modes[f], "shouldIgnore": False, **known.get(f, {})} for f in modes]
            return 200, {"files": answers}, {}
        if action == "paths-info":
            asked = json.loads(body)["paths"] if body.startswith(b"{") else parse_qs(body.decode())["paths"]
            return 200, [entry(file) for file in asked if file in files or file in folders], {}
        if action == "tree" and (not path or path in folders):
            below = [file for file in (*folders, *files) if file.startswith(f"{path}/" * bool(path))]
            return 200, [entry(file) for file in sorted(below) if recursive or file.rpartition("/")[0] == path], {}
        if action == "resolve" and path in files:
            return 200, files[path], {"X-Repo-Commit": sha, "ETag": f'"{blob_id(files[path])}"'}
        return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha}


class _Handler(BaseHTTPRequestHandler):
    """Passes each HTTP request to the stand-in, and sends back its answer."""

    server: StandIn

    def respond(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, content, headers = self.server.answer(self.command, self.path, body, token)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        if status == 200 and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            status, content = 206, content[int(span[1]) : int(span[2]) + 1]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, format: str, *args: Any) -> None:
        return


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("Serving until Ctrl-C. In another shell, run:", file=sys.stderr)
    print("export", *(f"{name}={value}" for name, value in StandIn().environment.items()), flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        threading.Event().wait()
