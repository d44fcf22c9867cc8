"""Set up a private environment at locked versions, and run jaxsterile or its checks in it.

python3 run.py fit [ARGUMENTS]    any jaxsterile command
python3 run.py test [ARGUMENTS]   the tests
python3 run.py lint               ruff and mypy
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
LOCK = ROOT / "requirements.lock"


def install(extras: str) -> None:
    """Install the checkout, unless it is there already at these versions."""
    wanted = LOCK.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    stamp = ENVIRONMENT / f"installed{extras}-{hashlib.sha256(wanted).hexdigest()[:12]}"
    if stamp.exists():
        return
    print(f"Installing into {ENVIRONMENT}. This takes a minute or two, once.", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    call("pip", "install", "--quiet", "-c", LOCK.name, "-e", f".{extras}", cwd=ROOT)
    for outdated in ENVIRONMENT.glob("installed*"):
        outdated.unlink()
    stamp.touch()
    stamp.with_name(stamp.name.replace(extras, "")).touch()


def call(module: str, *arguments: str, cwd: Path = Path()) -> None:
    """Run a module in the environment, and stop if it fails."""
    try:
        status = subprocess.call([str(PYTHON), "-m", module, *arguments], cwd=cwd)
    except KeyboardInterrupt:
        status = 130
    if status:
        sys.exit(status)


def main(command: str = "--help", *arguments: str) -> None:
    """Run one command."""
    if sys.version_info < (3, 11):  # noqa: UP036 - this file runs before anything checks that.
        sys.exit("jaxsterile needs Python 3.11 or newer")
    install("[dev]" if command in ("test", "lint") else "")
    if command == "test":
        call("pytest", *arguments, cwd=ROOT)
    elif command == "lint":
        call("ruff", "check", ".", cwd=ROOT)
        call("ruff", "format", "--check", ".", cwd=ROOT)
        call("mypy", cwd=ROOT)
    else:
        call("jaxsterile", command, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
