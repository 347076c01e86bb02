"""One interface to headless Chromium (DevTools protocol) and Firefox (WebDriver BiDi)."""

import base64
import json
import os
import shutil
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from contextlib import contextmanager
from pathlib import Path

import pytest
from websockets.sync.client import connect

TIMEOUT_S = 120
EXECUTABLES = {
    "chromium": shutil.which("chromium") or shutil.which("chromium-browser"),
    "firefox-esr": shutil.which("firefox-esr") or shutil.which("firefox"),
}
BROWSERS = [
    pytest.param(
        name,
        marks=pytest.mark.skipif(not path, reason=f"needs {name} on PATH: apt-get install {name}"),
    )
    for name, path in EXECUTABLES.items()
]

CHROMIUM_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),  # as root it will not start otherwise
]
FIREFOX_PREFERENCES = {
    # No background networking. With name resolution off, no other service finds its host either.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    # Fewer processes, which start sooner.
    "browser.newtabpage.enabled": False,
    "browser.startup.page": 0,
    "dom.ipc.processPrelaunch.enabled": False,
    "extensions.webextensions.remote": False,
    "network.process.enabled": False,
}
# WebDriver's code points for the keys that type no character.
WEBDRIVER_KEYS = {"Tab": "\ue004", "End": "\ue010", "Home": "\ue011", "ArrowUp": "\ue013"}


def open_tab(browser, profile):
    """Return a context manager that starts `browser` with the directory `profile`, as a `Tab`."""
    start = {"chromium": _start_chromium, "firefox-esr": _start_firefox}[browser]
    return start(EXECUTABLES[browser], Path(profile))


@contextmanager
def _start_chromium(executable, profile):
    parent_socket, child_socket = socket.socketpair()
    parent_socket.settimeout(TIMEOUT_S)
    # Chromium reads from descriptor 3 and writes to 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&0', "sh", executable, *CHROMIUM_FLAGS]
    with child_socket:
        process = subprocess.Popen(
            [*command, f"--user-data-dir={profile}"], stdin=child_socket, stderr=subprocess.DEVNULL
        )
    with process, parent_socket:  # it quits when the pipe closes
        yield ChromiumTab(parent_socket)


@contextmanager
def _start_firefox(executable, profile):
    lines = [
        f"user_pref({json.dumps(name)}, {json.dumps(value)});"
        for name, value in FIREFOX_PREFERENCES.items()
    ]
    (profile / "user.js").write_text("\n".join(lines))
    command = [executable, "--headless", "--no-remote", "--profile", profile]
    command += ["--remote-debugging-port=0", "about:blank"]  # a free port on the loopback interface
    # The variable lets `services.settings.server` apply, and makes an outside connection fatal.
    environment = os.environ | {"HOME": str(profile), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **output) as process:
        try:
            url = _wait_for_bidi_url(process, profile / "WebDriverBiDiServer.json")
            with connect(url, proxy=None, max_size=None, ping_interval=None) as connection:
                yield FirefoxTab(connection)
        finally:
            process.kill()


def _wait_for_bidi_url(process, address_path):
    deadline = time.monotonic() + TIMEOUT_S
    while not (address_path.exists() and address_path.stat().st_size):
        assert process.poll() is None, f"Firefox exited with status {process.returncode}"
        assert time.monotonic() < deadline, f"Firefox did not write {address_path}"
        time.sleep(0.05)
    return "ws://{ws_host}:{ws_port}/session".format_map(json.loads(address_path.read_text()))


class Tab(ABC):
    """A session with one page. Both protocols exchange JSON commands, replies and events."""

    def __init__(self):
        self._events = []
        self._message_fields = {}

    @abstractmethod
    def resize_viewport(self, width, height): ...

    @abstractmethod
    def open_page(self, path):
        """Load the file `path`, and forget the earlier requests and errors."""

    @abstractmethod
    def navigate_back(self): ...

    @abstractmethod
    def evaluate_script(self, script):
        """Return the value of `script` as JSON types, after awaiting it if it is a promise."""

    @abstractmethod
    def click_point(self, x, y): ...

    @abstractmethod
    def press_key(self, key): ...

    @abstractmethod
    def capture_screenshot(self):
        """Return the viewport as a PNG file's content."""

    @abstractmethod
    def print_page(self):
        """Return the page as a PDF file's content."""

    @abstractmethod
    def get_errors(self):
        """Return the uncaught exceptions and logged errors since the last `open_page`."""

    @abstractmethod
    def _get_request_events(self): ...

    @abstractmethod
    def _send_text(self, text): ...

    @abstractmethod
    def _receive_text(self): ...

    def get_requests(self):
        """Return the URLs requested since the last `open_page`, apart from file and data URLs."""
        urls = (event["request"]["url"] for event in self._get_request_events())
        return [url for url in urls if not url.startswith(("data:", "file:"))]

    def wait_until(self, condition):
        """Wait for a frame drawn with the script `condition` true; return the page's age in ms."""
        return self.evaluate_script(f"""new Promise((resolve, reject) => {{
            setTimeout(() => reject(new Error("timed out")), {TIMEOUT_S * 250});
            const done = () => resolve(performance.now());
            const poll = () => requestAnimationFrame(({condition}) ? done : poll);
            poll();
        }})""")

    def wait_for_player(self):
        return self.wait_until("window.player")

    def click_element(self, selector):
        """Click with the mouse, so that a hidden or covered element is not hit."""
        x, y = self.evaluate_script(f"""{{
            const element = document.querySelector({json.dumps(selector)});
            element.scrollIntoView({{block: "nearest"}});
            const {{x, y, width, height}} = element.getBoundingClientRect();
            [x + width / 2, y + height / 2];
        }}""")
        self.click_point(round(x), round(y))

    def call_method(self, method, **parameters):
        message = {"id": 1, "method": method, "params": parameters, **self._message_fields}
        self._send_text(json.dumps(message))
        while "id" not in (reply := self._receive_message()):
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def _get_events(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _receive_message(self):
        self._events.append(json.loads(self._receive_text()))
        return self._events[-1]


class ChromiumTab(Tab):
    """A page in Chromium, driven over a pipe."""

    def __init__(self, pipe):
        super().__init__()
        self._pipe = pipe
        self._buffer = b""
        target = self.call_method("Target.createTarget", url="about:blank")
        self._message_fields = self.call_method("Target.attachToTarget", **target, flatten=True)
        for domain in ("Log", "Network", "Page", "Runtime"):
            self.call_method(f"{domain}.enable")

    def resize_viewport(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call_method("Emulation.setDeviceMetricsOverride", **size)

    def open_page(self, path):
        self._events.clear()
        self.call_method("Page.navigate", url=path.as_uri())
        while not self._get_events("Page.loadEventFired"):
            self._receive_message()

    def navigate_back(self):
        self._events.clear()
        self.evaluate_script("history.back()")
        while not self._get_events("Page.frameNavigated"):
            self._receive_message()

    def evaluate_script(self, script):
        reply = self.call_method(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def click_point(self, x, y):
        for kind in ("mousePressed", "mouseReleased"):
            self.call_method(
                "Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1
            )

    def press_key(self, key):
        for kind in ("keyDown", "keyUp"):
            code = {"windowsVirtualKeyCode": 9} if key == "Tab" else {}
            self.call_method("Input.dispatchKeyEvent", type=kind, key=key, **code)

    def capture_screenshot(self):
        return base64.b64decode(self.call_method("Page.captureScreenshot")["data"])

    def print_page(self):
        return base64.b64decode(self.call_method("Page.printToPDF")["data"])

    def get_errors(self):
        entries = [event["entry"] for event in self._get_events("Log.entryAdded")]
        logged = [entry for entry in entries if entry["level"] == "error"]
        return self._get_events("Runtime.exceptionThrown") + logged

    def _get_request_events(self):
        return self._get_events("Network.requestWillBeSent")

    def _send_text(self, text):
        self._pipe.sendall(text.encode() + b"\0")

    def _receive_text(self):
        while b"\0" not in self._buffer:
            self._buffer += (received := self._pipe.recv(1 << 20))
            assert received, "Chromium has quit"
        text, _, self._buffer = self._buffer.partition(b"\0")
        return text


class FirefoxTab(Tab):
    """A page in Firefox, driven over a WebSocket."""

    def __init__(self, connection):
        super().__init__()
        self._connection = connection
        self.call_method("session.new", capabilities={})
        self._context = self.call_method("browsingContext.create", type="tab")["context"]
        events = ["log.entryAdded", "network.beforeRequestSent"]
        self.call_method("session.subscribe", events=events, contexts=[self._context])

    def resize_viewport(self, width, height):
        self._call_context_method("setViewport", viewport={"width": width, "height": height})

    def open_page(self, path):
        self._events.clear()
        self._call_context_method("navigate", url=path.as_uri(), wait="complete")

    def navigate_back(self):
        self._call_context_method("traverseHistory", delta=-1)

    def evaluate_script(self, script):
        # BiDi has its own encoding of values, which a JSON string avoids.
        expression = f"Promise.resolve(eval({json.dumps(script)})).then(JSON.stringify)"
        target = {"context": self._context}
        reply = self.call_method(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return json.loads(reply["result"].get("value", "null"))

    def click_point(self, x, y):
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform_actions("pointer", [{"type": "pointerMove", "x": x, "y": y}, *presses])

    def press_key(self, key):
        value = WEBDRIVER_KEYS.get(key, key)
        presses = [{"type": kind, "value": value} for kind in ("keyDown", "keyUp")]
        self._perform_actions("key", presses)

    def capture_screenshot(self):
        return base64.b64decode(self._call_context_method("captureScreenshot")["data"])

    def print_page(self):
        return base64.b64decode(self._call_context_method("print")["data"])

    def get_errors(self):
        return [entry for entry in self._get_events("log.entryAdded") if entry["level"] == "error"]

    def _call_context_method(self, method, **parameters):
        return self.call_method(f"browsingContext.{method}", context=self._context, **parameters)

    def _perform_actions(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.call_method("input.performActions", context=self._context, actions=[source])

    def _get_request_events(self):
        return self._get_events("network.beforeRequestSent")

    def _send_text(self, text):
        self._connection.send(text)

    def _receive_text(self):
        return self._connection.recv(TIMEOUT_S)
