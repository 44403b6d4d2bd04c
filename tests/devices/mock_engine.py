"""A Docker engine on a socket of its own, for what must never be asked of a real one: pulls and pruning."""

import json
import os
import re
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer
from urllib.parse import parse_qs, unquote, urlsplit


class MockEngine(ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        super().__init__(f"{self._folder.name}/engine", _Handler)
        self.info = {"Architecture": "x86_64", "NCPU": 8, "MemTotal": 16 << 30, "ServerVersion": "20.10"}
        self.info |= dict.fromkeys(["MemoryLimit", "SwapLimit", "PidsLimit", "CPUSet"], True)
        self.info |= {"KernelVersion": os.uname().release, "Runtimes": {"runc": {}}, "DefaultRuntime": "runc"}
        self.images = []
        self.registry = {}
        """The architecture of each image that can be pulled."""
        self.in_use = set()
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self._folder.cleanup()

    def add(self, *tags, architecture="amd64", labels=None, **details):
        image_id = f"sha256:{len(self.images) + 1:064x}"
        known = {"Id": image_id, "RepoTags": list(tags), "Architecture": architecture, "Os": "linux"}
        self.images.append(known | {"Labels": labels or {}, "Created": len(self.images)} | details)
        return image_id

    @property
    def pulls(self):
        return [query for _, path, query in self.requests if path == "/images/create"]

    def answer(self, method, path, query):
        if path in ("/version", "/info"):
            return 200, self.info | {"ApiVersion": "1.41"}
        self.requests.append((method, path, query))
        if path == "/images/create":
            return self._pull(f"{query['fromImage']}:{query['tag']}")
        if path == "/images/json":
            label = json.loads(query["filters"])["label"][0]
            return 200, [image for image in self.images if label in image["Labels"]]
        name = path.removeprefix("/images/").removesuffix("/json")
        found = [image for image in self.images if name in [image["Id"], *image["RepoTags"]]]
        if not found:
            return 404, {"message": f"No such image: {name}"}
        if method == "DELETE":
            if name in self.in_use:
                return 409, {"message": "conflict: image is being used by a container"}
            self.images.remove(found[-1])
        return 200, found[-1]

    def _pull(self, name):
        if name not in self.registry:
            return 500, {"message": "dial tcp: network is unreachable"}
        if self.registry[name] is None:
            return 200, {"error": "unexpected EOF"}
        self.add(name, architecture=self.registry[name])
        return 200, {"status": "Downloaded newer image"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        status, document = self.server.answer(
            self.command, unquote(re.sub(r"^/v[\d.]+", "", url.path)), query
        )
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass
