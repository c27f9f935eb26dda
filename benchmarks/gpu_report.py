"""The one file that `make gpu-check` leaves for its user to send us."""

import getpass
import platform
import re
import shutil
import subprocess
import sysconfig
from importlib import metadata
from pathlib import Path

from fsldist.common.parallel import usable_cores

PACKAGES = ("fsldist", "torch", "triton", "ray")
LAST_LINES = 80


def _machine() -> list[str]:
    lines = [f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {usable_cores()} cores"]
    lines += [f"{name} {package.version}" for name in PACKAGES for package in metadata.distributions(name=name)]
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    lines.append(f"C compiler: {bool(shutil.which('gcc') or shutil.which('clang'))}. Python.h: {has_headers}")
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,compute_cap,memory.total,driver_version", "--format=csv"]
        lines += subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
    return lines


def report(stages: dict[str, tuple[str, str]], private: list[Path]) -> str:
    """stages: by name, how each ended and its output. The `private` folders, the user and the host are not named."""
    parts = ["# fsldist on a GPU", "\n".join(f"- {line}" for line in _machine())]
    parts.append("\n".join(["| stage | |", "|---|---|", *(f"| {name} | {end} |" for name, (end, _) in stages.items())]))
    for name, (_, output) in stages.items():
        if lines := output.splitlines()[-LAST_LINES:]:
            parts += [f"## {name}", "\n".join(f"    {line}" for line in lines)]
    text = "\n\n".join(parts) + "\n"
    for folder in sorted({*private, Path.home()} - {Path("/")}, key=lambda folder: -len(folder.parts)):
        text = text.replace(str(folder), "…")
    return re.sub(rf"\b({re.escape(platform.node())}|(?<=-of-){re.escape(getpass.getuser())})\b", "…", text)
