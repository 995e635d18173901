"""A real daemon with a console, and people who use that in Chromium."""

import http.client
import ssl
from http.server import BaseHTTPRequestHandler
from itertools import count

from playwright.sync_api import expect
from stream.rig import PATIENCE_S

MARKUP = '<img src=x onerror="document.title=1">'
TABLET = {"width": 768, "height": 900}
PHONE = {"width": 400, "height": 900}
expect.set_options(timeout=1000 * PATIENCE_S)

# Every page runs without what came after Safari 15.0.
AS_OF_SAFARI_15 = """
for (const name of ["at", "findLast", "toSorted", "toReversed", "toSpliced", "with"]) delete Array.prototype[name];
for (const name of ["OffscreenCanvas", "structuredClone", "BroadcastChannel"]) delete window[name];
delete Object.hasOwn, delete Object.groupBy, delete Map.groupBy, delete Promise.withResolvers;
delete AbortSignal.timeout, delete String.prototype.at, delete CanvasRenderingContext2D.prototype.roundRect;
for (const name of ["map", "filter", "some", "find", "forEach", "toArray"]) delete Iterator.prototype[name];
"""


class Track:
    """Vehicles roll over the daemon's scanner."""

    def __init__(self, daemon):
        self.daemon, self._numbers = daemon, count()

    def send(self, points, **header):
        self.daemon.send(seq := next(self._numbers), points, **{"pass": f"p{seq}"} | header)

    def roll(self, vehicle, points, **header):
        self.send(points, vehicle=vehicle, pass_end=True, **header)
        return self.daemon.next("pass")


class Visitor:
    """A browser of its own. `faults` gathers what its pages must never do."""

    def __init__(self, context, url, faults):
        self.page, self.url = context.new_page(), url
        self.page.add_init_script(AS_OF_SAFARI_15)
        self.page.set_default_timeout(1000 * PATIENCE_S)
        self.page.on("pageerror", faults.append)
        self.page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        self.page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        self.main, self.bar = self.page.locator("main"), self.page.locator(".bar")

    def open(self, path):
        """It fits the screen."""
        self.page.goto("about:blank")
        self.page.goto(f"{self.url}#/{path}")
        expect(self.page.locator("h1")).to_be_visible()
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return self.main

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def follow(self, name):
        self.page.get_by_role("link", name=name).first.click()

    def fill(self, label, text):
        self.page.get_by_label(label, exact=True).first.fill(text)

    def agree(self):
        self.page.once("dialog", lambda dialog: dialog.accept())

    def view(self):
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        canvas = self.page.locator("canvas.view").first
        return {name: float(canvas.get_attribute(f"data-{name}")) for name in ("x", "y", "scale")}

    def on_the_map(self, x, y):
        axes = self.page.evaluate("fetch('api/reference').then((reply) => reply.json())")["axes"]
        return [axis[0] * x + axis[1] * y for axis in axes]

    def tap(self, x, y):
        """A place on the plate."""
        (canvas := self.page.locator("canvas.view").first).evaluate("(map) => map.scrollIntoView()")
        (right, up), view, box = self.on_the_map(x, y), self.view(), canvas.bounding_box()
        right, up = (right - view["x"]) * view["scale"], (up - view["y"]) * view["scale"]
        canvas.tap(position={"x": box["width"] / 2 + right, "y": box["height"] / 2 - up})


def forwarding(address, authority):
    """A reverse proxy's handler. It sends the Host without its port, and each body in chunks."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            length = int(self.headers["Content-Length"] or 0)
            headers = {name: value for name, value in self.headers.items() if name != "Content-Length"}
            headers["Host"] = headers["Host"].rpartition(":")[0]
            authority.configure_trust(trusting := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
            connection = http.client.HTTPSConnection(address, context=trusting, timeout=PATIENCE_S)
            try:
                connection.request(
                    self.command, self.path, iter([self.rfile.read(length)]) if length else None, headers
                )
                reply = connection.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    self.send_header(name, value)
                self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(reply.read())
            except ConnectionError:
                self.send_error(502)
            finally:
                connection.close()

        do_GET = do_POST = forward

    return Proxy
