"""A read-only web page of the jobs, for this machine only."""

import re
import shutil
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import jinja2

from synthct.node.config import NodeSettings
from synthct.node.jobs import REPORT_NAME, find_jobs
from synthct.node.store import Store

_MOST_ENDED_JOBS = 500
_TIME_FORMAT = "%Y-%m-%d %H:%M:%S"
# Against DNS rebinding: a web site can point its own name here, but the browser then sends it.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.I)
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class StatusPage(ThreadingHTTPServer):
    """Serves from its creation until it is closed."""

    def __init__(self, store: Store, settings: NodeSettings) -> None:
        super().__init__(("127.0.0.1", settings.status_port), _Handler)
        self.store, self._settings = store, settings
        self.url = f"http://127.0.0.1:{self.server_port}/"
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        environment.filters["clock"] = lambda at: time.strftime(_TIME_FORMAT, time.localtime(at))
        source = Path(__file__).with_name("status_page.html").read_text(encoding="utf-8")
        self._template = environment.from_string(source)
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def html(self) -> str:
        """Return the page: every job that is still open, and the latest of the others."""
        shown = find_jobs(
            self.store,
            "state IN ('queued', 'working', 'waiting', 'kept') OR id IN (SELECT job FROM outbox)"
            " OR id IN (SELECT id FROM jobs ORDER BY id DESC LIMIT ?) ORDER BY id DESC",
            _MOST_ENDED_JOBS,
        )
        return self._template.render(
            settings=self._settings,
            jobs=shown,
            free_gb=shutil.disk_usage(self.store.folder).free / 1e9,
        )


class _Handler(BaseHTTPRequestHandler):
    server: StatusPage
    timeout = 30

    def do_GET(self) -> None:
        wanted = re.fullmatch(r"/reports/([0-9]{1,18})", self.path)
        report = wanted and self.server.store.result_folder(int(wanted[1])) / REPORT_NAME
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open this page as 127.0.0.1")
        elif self.path == "/":
            self._answer(self.server.html().encode())
        elif report and report.is_file():
            self._answer(report.read_bytes())
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _answer(self, page: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        for name, value in {**_HEADERS, "Content-Length": str(len(page))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *arguments: Any) -> None:
        """Log no requests: the page reloads itself, which would fill the log."""
