import hashlib
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from skautkc.datasets import _cells, _layout, _public_sets


class Handler(BaseHTTPRequestHandler):
    def __init__(self, site, *arguments):
        self.site = site
        super().__init__(*arguments)

    def do_GET(self):
        name = self.path.lstrip("/")
        self.site.requests.append(name)
        if name not in self.site.files:
            self.send_error(404)
            return
        body = self.site.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.site.hangs_up else body)

    def log_message(self, *arguments):
        pass


class Site:
    """Stands in, on loopback, for the hosts of the public image sets."""

    def __init__(self, monkeypatch):
        self.files, self.requests, self.hangs_up = {}, [], False
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, self))
        self._monkeypatch = monkeypatch
        self._point_archives_here()

    def publish(self, name, body):
        self.files[name] = body
        self._point_archives_here()

    def _point_archives_here(self):
        def local(archive):
            checksum = hashlib.md5(self.files.get(archive.filename, b"")).hexdigest()
            port = self.server.server_port
            return archive._replace(site=f"http://127.0.0.1:{port}", md5=checksum)

        archives = {key: local(archive) for key, archive in _public_sets.ARCHIVES.items()}
        self._monkeypatch.setattr(_public_sets, "ARCHIVES", archives)


@pytest.fixture
def site(monkeypatch):
    """While this is in use, no fetcher knows its real address."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = Site(monkeypatch)
    thread = threading.Thread(target=site.server.serve_forever, args=(0.01,))
    thread.start()
    yield site
    site.server.shutdown()
    thread.join()
    site.server.server_close()


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return write


@pytest.fixture
def tiny_blocks(monkeypatch):
    """A small text file is read in many parts, and by Arrow if it can be, as a large one is."""
    monkeypatch.setattr(_cells, "BLOCK_BYTES", 12)
    monkeypatch.setattr(_layout, "BATCH_CELLS", 4)
    monkeypatch.setattr(_layout, "LONG_COLUMN", 0)
