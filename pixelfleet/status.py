"""`pixelfleet status`: how far a run is, and which side holds it back."""

from collections.abc import Mapping
from pathlib import Path

from pixelfleet.common.errors import UsageError
from pixelfleet.monitoring.metrics import UPDATING, WAITING
from pixelfleet.run_folder import RunFolder

_NOTABLE_WAITING = 0.1


def describe(run_dir: str | Path) -> list[str]:
    folder = RunFolder(Path(run_dir))
    summary = folder.summary()
    if not summary or not (settings := folder.saved_settings()):
        raise UsageError(f"{run_dir} holds no run")
    status, frames, recent = summary["status"], summary["frames"], summary.get("recent", {})
    if status == "running" and folder.is_held():
        frames = max(frames, recent.get("frames", 0))
    elif status != "finished":
        status = f"{'killed' if status == 'running' else status}; to go on: {folder.resume_command}"
    lines = [
        f"{settings['task']}, preset {settings['preset']}, seed {settings['seed']}: {status}",
        f"{frames:,} of {settings['frames']:,} frames; saved at {summary['frames']:,}",
    ]
    if summary["eval_return"] is not None:
        lines.append(f"Return {summary['eval_return']:.0f} at {summary['eval_frames']:,} frames")
    return lines + (_pace(recent, summary["launches"][-1]["runtime"]) if recent else [])


def _pace(recent: Mapping[str, float], runtime: str) -> list[str]:
    if recent[WAITING] < _NOTABLE_WAITING:
        bottleneck = "the learner; more actors would not help"
    elif runtime == "inline":
        bottleneck = "acting and evaluating, which take turns with the learner; the ray runtime runs them beside it"
    else:
        bottleneck = "the actors or the evaluator; give them more cores, or raise --actors or --lag in a new run"
    return [
        f"{recent['speed/updates_per_second']:.3g} updates/s; the learner updates {recent[UPDATING]:.0%} of the time "
        f"and waits {recent[WAITING]:.0%}; actors wait {recent['waiting/actors']:.0%}",
        f"Bottleneck: {bottleneck}",
    ]
