"""A web server on loopback that offers one file, in ranges."""

import contextlib
import functools
import http.server
import threading


class RangeHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, content, *arguments):
        self.content = content
        super().__init__(*arguments)

    def answer(self, status, size):
        self.send_response_only(status)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Length", size)
        self.end_headers()

    def do_HEAD(self):
        self.answer(200, len(self.content))

    def do_GET(self):
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = self.content[first : last + 1]
        self.answer(206, len(part))
        self.wfile.write(part)


@contextlib.contextmanager
def web_server(content, tls=None):
    """Yields the file's address. tls is the server's ssl.SSLContext."""
    handler = functools.partial(RangeHandler, content)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/a"
        server.shutdown()
