"""Environments of their own for peers, whose requirements clash with ours and with each other's."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

WORK = Path(__file__).parent / ".work"


def environment(name: str, pins: Sequence[str]) -> Path:
    """The Python of an environment that holds `pins`, such as "lleaves==1.3.0".

    It is made on first use, and again when the pins or our Python have changed.
    """
    folder = WORK / "environments" / name
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    wanted = "\n".join([sys.version, *sorted(pins)])
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Installing {' '.join(pins)}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            install = ["install", "--quiet", "--no-compile", "--disable-pip-version-check"]
            subprocess.run([python, "-m", "pip", *install, *pins], check=True, stdout=sys.stderr)
            stamp.write_text(wanted)
    return python
