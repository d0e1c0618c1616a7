"""Headless Chromium, driven through the DevTools protocol over a pipe."""

import base64
import json
import os
import select
import shutil
import subprocess
import tempfile
from pathlib import Path

UNPACKED = Path(__file__).parents[4] / "build/chromium/usr/lib"
TIMEOUT_S = 120
KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "End": 35, "Home": 36}


def find_chromium():
    """Its path and the variables that it needs, or None. scripts/test unpacks one if need be."""
    if chosen := os.environ.get("CHROMIUM"):
        return chosen, {}
    if (unpacked := UNPACKED / "chromium/chromium-headless-shell").exists():
        folders = [*UNPACKED.glob("*-linux-*"), *UNPACKED.glob("*-linux-*/pulseaudio")]
        folders += UNPACKED.parents[1].glob("lib/*-linux-*")
        return unpacked, {"LD_LIBRARY_PATH": os.pathsep.join(map(str, folders))}
    installed = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    return installed and (installed, {})


class Browser:
    """One tab. `problems` collects its exceptions and console errors, `requests` what it loads."""

    def __init__(self, program, variables, width=1400, height=800):
        self.problems, self.requests = [], []
        self._profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._log = Path(self._profile.name, "log")
        # Chromium reads descriptor 3 and writes 4. As root it runs only without its sandbox.
        shell = ("sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh")
        flags = ("--headless", "--remote-debugging-pipe", "--disable-gpu", "--no-first-run")
        flags += ("--disable-background-networking", f"--user-data-dir={self._profile.name}")
        flags += ("--no-sandbox",) if os.geteuid() == 0 else ()
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*shell, program, *flags, "about:blank"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, **variables},
                bufsize=0,
            )
        self._received, self._sent, self._session, self._loaded = b"", 0, {}, False
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        self.send("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(width, height)

    def close(self):
        self._process.stdin.close()  # Chromium ends with its pipe.
        try:
            self._process.wait(TIMEOUT_S)
        finally:
            self._process.kill()
            self._process.stdout.close()
            self._profile.cleanup()

    def _receive(self):
        while b"\0" not in self._received:
            ready, _, _ = select.select([self._process.stdout], [], [], TIMEOUT_S)
            piece = ready and self._process.stdout.read(1 << 20)
            if not piece:
                raise RuntimeError(f"Chromium does not answer:\n{self._log.read_text()}")
            self._received += piece
        text, _, self._received = self._received.partition(b"\0")
        message = json.loads(text)
        event, fields = message.get("method"), message.get("params")
        if event == "Page.loadEventFired":
            self._loaded = True
        elif event == "Network.requestWillBeSent":
            self.requests.append(fields["request"]["url"])
        elif event == "Runtime.exceptionThrown" or (
            event == "Log.entryAdded" and fields["entry"]["level"] == "error"
        ):
            self.problems.append(fields)
        return message

    def send(self, method, **fields):
        self._sent += 1
        message = {"id": self._sent, "method": method, "params": fields, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != self._sent:
            pass
        if "error" in answer:
            raise RuntimeError(f"{method}: {answer['error']}")
        return answer["result"]

    def evaluate(self, expression):
        answer = self.send(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        if "exceptionDetails" in answer:
            raise RuntimeError(f"{expression}: {answer['exceptionDetails']}")
        return answer["result"].get("value")

    def settle(self):
        """Waits until what has happened so far is painted."""
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def open(self, path, address=""):
        for url in ("about:blank", Path(path).absolute().as_uri() + address):
            self.requests.clear()
            self._loaded = False
            self.send("Page.navigate", url=url)
            while not self._loaded:
                self._receive()
        self.settle()

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.send("Emulation.setEmulatedMedia", features=features)

    def press(self, *keys):
        for key in keys:
            fields = {"key": key, "windowsVirtualKeyCode": KEY_CODES.get(key, 0)}
            text = "\r" if key == "Enter" else key if len(key) == 1 else ""
            self.send("Input.dispatchKeyEvent", type="keyDown", text=text, **fields)
            self.send("Input.dispatchKeyEvent", type="keyUp", **fields)
        self.settle()

    def search(self, text):
        self.press("/")
        self.send("Input.insertText", text=text)
        self.press("Enter")

    def click(self, selector, text=""):
        """Clicks the middle of the first such element that holds `text`."""
        x, y = self.evaluate(f"""{{
            const found = [...document.querySelectorAll({json.dumps(selector)})]
                .find(element => element.textContent.includes({json.dumps(text)}));
            found.scrollIntoView({{block: "nearest"}});
            const box = found.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2];
        }}""")
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)
        self.settle()

    def _each(self, selector, function):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map({function})"
        )

    def texts(self, selector):
        return self._each(selector, "element => element.textContent")

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def cells(self, selector):
        """The texts of the children of each such element."""
        return self._each(selector, "element => [...element.children].map(c => c.textContent)")

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))
