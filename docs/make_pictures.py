"""Remake the tutorials' pictures, from the files that following the tutorials leaves behind.

    python docs/make_pictures.py

It needs the extra `test`, and Chromium.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).resolve().parent
WIDTH = 900


def shrink(source: Path, name: str) -> None:
    with Image.open(source) as image:
        image.thumbnail((WIDTH, image.height))
        image.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(DOCS / name, optimize=True)


def photograph(address: str, height: int, name: str) -> None:
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    flags += " --no-proxy-server --hide-scrollbars"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"  # Chromium refuses to start as root without it
    with tempfile.TemporaryDirectory() as folder:
        shot = Path(folder, "shot.png")
        options = [f"--user-data-dir={folder}", f"--window-size={WIDTH},{height}", f"--screenshot={shot}"]
        subprocess.run(["chromium", *flags.split(), *options, address], check=True, capture_output=True)
        shrink(shot, name)


def photograph_status(store: Path) -> None:
    command = [sys.executable, "-m", "hedgerow", "serve", store, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            address = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
            photograph(f"{address}/learners/checkout/status", 915, "status.png")
        finally:
            server.terminate()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        follow = [sys.executable, "-m", "pytest", "tests/test_manual.py", "-k", "tutorials", f"--basetemp={folder}"]
        subprocess.run(follow, cwd=DOCS.parent, check=True)
        left = {path.name: path for path in Path(folder).glob("*/*")}
        photograph(left["report.html"].as_uri(), 1465, "report.png")
        shrink(left["calibration.png"], "tutorials/hub.png")
        shrink(left["regret.png"], "tutorials/potential.png")
        photograph_status(left["finished.db"])


if __name__ == "__main__":
    main()
