"""`pixelfleet evaluate`: scores a saved policy."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats

from pixelfleet.actors import evaluator
from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.actors.film import Film
from pixelfleet.actors.perturbing import PerturbedEnvironment
from pixelfleet.actors.renderer import Renderer
from pixelfleet.common import user_code
from pixelfleet.common.config import Experiment, parse
from pixelfleet.common.errors import UsageError
from pixelfleet.common.files import write_output
from pixelfleet.common.saved_policy import load_policy

# No run has such a version, so these episodes are new ones.
_SAVED_VERSION = -1
_FILM_SIDE, _FILM_IMAGES = 320, 500


def evaluate(run_dir: str, perturb: Sequence[str] = (), video: str | None = None, **changes: Any) -> Iterator[str]:
    """The lines to show. Episodes' first states depend on the seed alone, so scores compare episode by episode.

    `video` is the film's path, or empty for one beside the policy.
    """
    policy = load_policy(run_dir)
    experiment = parse(Experiment, policy.experiment.model_dump() | changes)
    folder = Path(run_dir).parent if Path(run_dir).is_file() else Path(run_dir)
    film_path = Path(video or folder / "evaluation.gif").expanduser()
    if film_path.suffix.lower() != ".gif":
        raise UsageError(f"the film is a GIF, so its name must end in .gif, unlike {film_path.name}")
    with user_code.blamed(f"{experiment.task} fails"):
        scenes = {kind: _make_envs(experiment, kind) for kind in ("", *perturb)}
    plain: list[float] = []
    for kind, envs in scenes.items():
        film = Film(envs[0].simulator.frame_seconds * experiment.action_repeat, _FILM_IMAGES)
        watch = _filming(film, experiment) if video is not None else lambda env: None
        returns, errors = evaluator.play(policy, envs, evaluator.episode_seeds(experiment, _SAVED_VERSION), watch)
        plain = plain or returns
        change = f", a change of {_with_interval(np.subtract(returns, plain))}" if kind else ""
        cut_short = f", {errors} cut short by a physics error" if errors else ""
        yield (
            f"{f'With other {kind}' if kind else 'Mean return'}: {_with_interval(returns)}{change}{cut_short}; "
            f"by episode: {' '.join(f'{total:.4g}' for total in returns)}"
        )
        if video is not None:
            path = film_path.with_stem(f"{film_path.stem}-{kind}") if kind else film_path
            write_output(path, film.gif(_FILM_SIDE))
            yield f"The first episode is in {path}"


def _make_envs(experiment: Experiment, perturbation: str) -> list[PixelEnvironment]:
    make = functools.partial(PerturbedEnvironment, kind=perturbation) if perturbation else PixelEnvironment
    return [make(experiment) for _ in range(evaluator.envs_at_once(experiment))]


def _filming(film: Film, experiment: Experiment) -> Callable[[PixelEnvironment], None]:
    """For people: the scene drawn anew and large, or the environment's own image at its full size."""

    @functools.cache
    def camera(env: PixelEnvironment) -> Callable[[], np.ndarray]:
        if not env.simulator.renderer:
            return env.simulator.image
        return Renderer(env.simulator.renderer.physics, _FILM_SIDE, experiment.camera, env.backend).render

    return lambda env: film.add(camera(env)()) if film.is_due() else None


def _with_interval(values: Any) -> str:
    """Student's interval for the mean over episodes."""
    mean = np.mean(values)
    if len(values) < 2:
        return f"{mean:.4g} (one episode, so no interval)"
    reach = scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values)
    return f"{mean:.4g} (95% interval {mean - reach:.4g} to {mean + reach:.4g})"
