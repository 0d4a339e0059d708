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
Answer = tuple[int, Any, dict[str, str]]


@dataclass
class Repo:
    private: bool
    commits: dict[str, Files] = field(default_factory=dict)
    refs: dict[str, str] = field(default_factory=dict)

    def commit(self, files: Files) -> str:
        self.refs["main"] = sha = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.commits[sha] = files
        return sha


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def refusal(status: int, code: str) -> Answer:
    return status, {"error": code}, {"X-Error-Code": code}


class StandIn(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos: dict[str, Repo] = {}
        self.requests: list[tuple[str, str]] = []
        self.uploaded: list[str] = []
        self.fault: Callable[[str, str], int | None] = lambda method, path: None
        """Returns a status with which to fail a request."""
        self.environment = {
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, method: str, target: str, body: bytes, token: str) -> Answer:
        path = urlsplit(target).path
        self.requests.append((method, path))
        if status := self.fault(method, path):
            return status, {"error": "fault"}, {}
        if token != TOKEN and method in ("POST", "DELETE") and "paths-info" not in path:
            return (
                401,
                {"error": "Invalid credentials"},
                {"X-Error-Message": "Invalid credentials in Authorization header"},
            )
        if path == "/api/validate-yaml":
            return 200, {}, {}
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
            return self._change(repo, method, match[2], revision, body)
        return self._look(
            match[1], sha, match[2] or "revision", unquote(match[4] or ""), body, "recursive=true" in target.lower()
        )

    def _change(self, repo: Repo, method: str, action: str, revision: str, body: bytes) -> Answer:
        if method == "DELETE":
            del repo.refs[revision]
        elif action == "tag":
            repo.refs[json.loads(body)["tag"]] = repo.refs[revision]
        else:
            files = dict(repo.commits[repo.refs[revision]])
            for operation in map(json.loads, body.splitlines()):
                value = operation["value"]
                if operation["key"] == "file":
                    files[value["path"]] = base64.b64decode(value["content"])
                    self.uploaded.append(value["path"])
                elif operation["key"] == "deletedFile":
                    del files[value["path"]]
            sha = repo.commit(files)
            return 200, {"commitUrl": f"{self.url}/datasets/x/y/commit/{sha}", "commitOid": sha}, {}
        return 200, {}, {}

    def _look(self, name: str, sha: str, action: str, path: str, body: bytes, recursive: bool) -> Answer:
        repo = self.repos[name]
        files = repo.commits[sha]
        folders = {file[:end] for file in files for end, letter in enumerate(file) if letter == "/"}

        def entry(file: str) -> dict[str, Any]:
            content = files.get(file, b"")
            return {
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
            asked = [file["path"] for file in json.loads(body)["files"]]
            known = {file: {"oid": blob_id(files[file])} for file in asked if file in files}
            return (
                200,
                {
                    "files": [
                        {"path": f, "uploadMode": "regular", "shouldIgnore": False, **known.get(f, {})} for f in asked
                    ]
                },
                {},
            )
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
        self.wfile.write(content * (self.command != "HEAD"))

    do_GET = do_HEAD = do_POST = do_DELETE = respond

    def log_message(self, format: str, *args: Any) -> None:
        return


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("Serving until Ctrl-C. In another shell, run:", file=sys.stderr)
    print("export", *(f"{name}={value}" for name, value in StandIn().environment.items()), flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        threading.Event().wait()
