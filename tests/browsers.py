"""Chromium and Firefox, on local files only."""

import itertools
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

WIDTHS = (390, 820, 1280)

_NO_NETWORK = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}

# Labels may be turned, so each is its four corners, and two are apart if some side divides them.
_LABEL_FAULTS = """() => {
  const faults = [];
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page is too wide");
  for (const plot of document.querySelectorAll(".js-plotly-plot")) {
    const frame = plot.getBoundingClientRect();
    const labels = [...plot.querySelectorAll(".main-svg text")]
      .filter((text) => text.textContent.trim() && text.checkVisibility({opacityProperty: true}))
      .map((text) => {
        const {x, y, width, height} = text.getBBox();
        const [top, bottom] = [y + 2, y + height - 2];  // a line's box is taller than its ink
        const corners = [[x, top], [x + width, top], [x + width, bottom], [x, bottom]];
        const placed = (corner) => new DOMPoint(...corner).matrixTransform(text.getScreenCTM());
        return {name: text.textContent, corners: corners.map(placed)};
      });
    const outside = ({x, y}) =>
      x < frame.left - 1 || x > frame.right + 1 || y < frame.top - 1 || y > frame.bottom + 1;
    const divides = (a, b) => a.corners.some((from, i) => {
      const to = a.corners[(i + 1) % 4];
      return b.corners.every(({x, y}) =>
        (to.x - from.x) * (y - from.y) <= (to.y - from.y) * (x - from.x));
    });
    labels.forEach((a, i) => {
      if (a.corners.some(outside)) faults.push(`${a.name} is clipped`);
      for (const b of labels.slice(0, i))
        if (!divides(a, b) && !divides(b, a)) faults.push(`${a.name} overlaps ${b.name}`);
    });
  }
  return faults;
}"""


def label_faults(tab):
    """The plots' labels that are clipped or that overlap, and whether the page is too wide."""
    return tab.evaluate(_LABEL_FAULTS)


def _program(*names):
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH")
    return found


@pytest.fixture(scope="module")
def browser():
    chromium = _program("chromium", "chromium-browser")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # With no graphics card, Chromium would emulate one for every frame.
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu-compositing"]
        )


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    """Opens HTML from a file, and fails on any console error or any request but for the file.

    Pages take turns in one tab and one file, which spares a process and compiling Plotly again.
    """
    path, faults = tmp_path_factory.mktemp("browser") / "page.html", []

    def new_tab(**options):
        tab = browser.new_page(offline=True, **options)
        tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
        tab.on("pageerror", faults.append)
        tab.on("request", lambda sent: sent.url != path.as_uri() and faults.append(sent.url))
        return tab

    shared = new_tab()

    @contextmanager
    def open_page(html, width=1280, ready="body[data-ready]", **options):
        tab = new_tab(**options) if options else shared
        faults.clear()
        path.write_text(html, encoding="utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(path.as_uri())
        tab.wait_for_selector(ready)
        yield tab
        if options:
            tab.close()
        else:  # so that nothing is left to redraw
            tab.evaluate("() => { document.body.replaceChildren(); scrollTo(0, 0); }")
        assert not faults

    return open_page


class Firefox:
    """One tab, driven by WebDriver BiDi."""

    def __init__(self, socket, folder):
        self._socket, self._folder, self._numbers = socket, folder, itertools.count()
        self.errors = []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._tab = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv(120))).get("id") != number:
            if reply["params"]["level"] == "error":
                self.errors.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def open(self, html, ready="body[data-ready]"):
        """`errors` then has those of this page's console."""
        path, self.errors = self._folder / f"{next(self._numbers)}.html", []
        path.write_text(html, encoding="utf-8")
        self._send(
            "browsingContext.navigate", context=self._tab, url=path.as_uri(), wait="complete"
        )
        found = self.evaluate(
            f"""async () => {{
                for (let tries = 0; tries < 600; tries++) {{
                    if (document.querySelector({json.dumps(ready)})) return true;
                    await new Promise((resolve) => setTimeout(resolve, 50));
                }}
            }}"""
        )
        assert found, self.errors

    def evaluate(self, function):
        """What a JavaScript function returns."""
        source = f"(async () => JSON.stringify(await ({function})() ?? null))()"
        target = {"context": self._tab}
        reply = self._send("script.evaluate", expression=source, target=target, awaitPromise=True)
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"]["value"])


@pytest.fixture
def firefox(tmp_path):
    program, profile = _program("firefox-esr", "firefox"), tmp_path / "profile"
    from websockets.sync.client import connect

    profile.mkdir()
    settings = (f"user_pref({json.dumps(list(pair))[1:-1]});\n" for pair in _NO_NETWORK.items())
    (profile / "user.js").write_text("".join(settings))
    command = [program, "--headless", "--remote-debugging-port=0", "--profile", profile]
    environment = os.environ | {"HOME": str(tmp_path), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(filter(None, map(re.compile(r"ws://\S+").search, process.stderr)))[0]
            with connect(f"{address}/session", proxy=None) as socket:
                yield Firefox(socket, tmp_path)
        finally:
            process.terminate()
