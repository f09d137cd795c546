#!/usr/bin/env python3
"""A small web application for the end-to-end tests: notes in SQLite, a login cookie, and one page.

It knows nothing of Nightdesk. Usage: server.py PORT DATABASE
"""

import json
import sqlite3
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

PAGE = (Path(__file__).parent / "index.html").read_bytes()


def query(statement: str, *values: object) -> list[tuple[int, str]]:
    with closing(sqlite3.connect(sys.argv[2])) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY, text TEXT)")
        return database.execute(statement, values).fetchall()


class Notes(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, status: int, body: object = None, headers: dict[str, str] | None = None) -> None:
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        if status not in (204, 304):
            self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    def read(self) -> None:
        if self.path == "/":
            self.answer(200, PAGE, {"Content-Type": "text/html; charset=utf-8"})
        elif self.path == "/export":
            self.answer(200, b"0123456789" * 300_000, {"Content-Type": "text/plain"})
        elif self.path == "/me":
            self.answer(200, self.headers.get("Cookie"))
        elif self.path == "/notes":
            self.answer(200, [text for _, text in query("SELECT id, text FROM notes ORDER BY id")])
        else:
            self.answer(404, "there is no such page")

    def write(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        note = self.path.removeprefix("/notes/")
        if self.path == "/login":
            self.answer(303, None, {"Location": "/me", "Set-Cookie": f"user={parse_qs(body)['user'][0]}; Path=/"})
        elif self.command == "DELETE":
            self.answer(204 if query("DELETE FROM notes WHERE id = ? RETURNING id, text", note) else 404)
        elif not (text := json.loads(body)["text"]):
            self.answer(422, {"error": "a note needs a text"})
        elif self.command == "PUT":
            rows = query("UPDATE notes SET text = ? WHERE id = ? RETURNING id, text", text, note)
            self.answer(200 if rows else 404, rows)
        else:
            [(new_id, _)] = query("INSERT INTO notes (text) VALUES (?) RETURNING id, text", text)
            self.answer(201, {"id": new_id}, {"Location": f"/notes/{new_id}"})

    do_GET = do_HEAD = read  # noqa: N815
    do_POST = do_PUT = do_DELETE = write  # noqa: N815


if __name__ == "__main__":
    # The test keeps the port bound, so that no other program takes it while the application is stopped.
    ThreadingHTTPServer.allow_reuse_port = True
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Notes)
    print("listening", flush=True)
    server.serve_forever()
