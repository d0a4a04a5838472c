"""Installs a wheel, and from a git URL, and trains outside the checkout. `make test-package` runs this file."""

import os
import sys
import tempfile
from pathlib import Path

from rehearsal import CACHE, FLAGS, WHEELS, compare_with_inline, fresh_clone, run, say, seal


def rehearse(folder):
    clone, work = fresh_clone(folder / "clone"), folder / "work"
    author = ["-c", "user.name=rehearsal", "-c", "user.email=rehearsal@localhost"]
    for step in (["init"], ["add", "."], [*author, "commit", "--message", "All of it"]):
        run("git", *step, cwd=clone)
    os.environ |= {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(WHEELS), "UV_CACHE_DIR": str(folder / "cache")}
    uv, excluded = Path(sys.executable).with_name("uv"), folder / "excluded.txt"
    excluded.write_text("labmaze")
    run(uv, "build", "--wheel", "--out-dir", folder, clone)
    for own in ("common", "learner", "actors", "replay_service"):
        (work / own).mkdir(parents=True)
        (work / own / "__init__.py").write_text("raise SystemExit('the package of the user was imported')")

    sources = {"wheel": next(folder.glob("pixelfleet-*.whl")), "git": f"git+{clone.as_uri()}"}
    for name, source in sources.items():
        run(sys.executable, "-m", "venv", folder / name)
        run(uv, "pip", "install", "--python", folder / name, "--excludes", excluded, source, cwd=folder)
    clone.rename(folder / "gone")
    # `python -m` puts the working folder first on the path, for Ray's workers too.
    commands = {"wheel": [folder / "wheel/bin/pixelfleet"], "git": [folder / "git/bin/python", "-m", "pixelfleet"]}
    for name, command in commands.items():
        run(*command, "train", *FLAGS, "--frames", "4500", "--runtime", "ray", "--run-dir", name, cwd=work)
        run(*command, "study", "trimming", "--dry-run", cwd=work)
        run(*command, "report", name, "--out", f"{name}-report", cwd=work)
        say(f"Installed from {name}, it trains on Ray, and has its studies and published curves")
        compare_with_inline(work / name, folder / "inline")


if __name__ == "__main__":
    seal(("redis-server",))
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        rehearse(Path(name))
