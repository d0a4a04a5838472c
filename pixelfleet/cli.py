"""The command line. Its flags are the fields of the settings models."""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Callable, Container, Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic import BaseModel

from pixelfleet.common import spelling
from pixelfleet.common.config import Experiment, Placement
from pixelfleet.common.errors import RunError, UsageError, unknown
from pixelfleet.studies import definition

_USAGE_ERROR, _RUN_ERROR, _STOPPED = 2, 1, 130
_USAGE = "%(prog)s [--FLAG VALUE ...]"


class _Parser(argparse.ArgumentParser):
    """Refuses in one line, with the nearest match where there is one."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise unknown(action.dest, value, action.choices)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, strays = super().parse_known_args(args, namespace)
        if strays and strays[0].startswith("-"):
            raise unknown("flag", strays[0].partition("=")[0], self._option_string_actions)
        if strays:
            self.error("a value has no flag before it")  # Not quoted, in case it is a Redis URL.
        return parsed, strays

    def add_fields(self, title: str, model: type[BaseModel], only: Container[str] | None = None) -> None:
        group = self.add_argument_group(title)
        for name, field in model.model_fields.items():
            if only is not None and name not in only:
                continue
            kind = get_origin(field.annotation)
            group.add_argument(
                f"--{name.replace('_', '-')}",
                choices=get_args(field.annotation) if kind is Literal else None,
                metavar=None if kind is Literal else "N" if field.annotation in (int, float) else name.upper(),
                nargs="+" if kind is tuple else None,
                type=int if kind is tuple else spelling.name if kind is Literal else str,
                help=field.description,
            )


def _train(settings: dict[str, Any]) -> int:
    started = time.monotonic()  # Importing torch and MuJoCo counts towards the run's time.
    from pixelfleet.launch import launch

    config = settings.pop("config", None)
    return 0 if launch(settings, config, started)["status"] == "finished" else _STOPPED


def _study(settings: dict[str, Any]) -> int:
    from pixelfleet.studies.study import study

    return 0 if study(**settings) else _STOPPED


def _evaluate(settings: dict[str, Any]) -> int:
    from pixelfleet.evaluation import evaluate

    for line in evaluate(**settings):
        print(line, flush=True)
    return 0


def _printing(module: str, function: str) -> Callable[[dict[str, Any]], int]:
    """A command that is one function, which gives a line."""

    def run(settings: dict[str, Any]) -> int:
        print(getattr(importlib.import_module(f"pixelfleet.{module}"), function)(**settings))
        return 0

    return run


def _status(settings: dict[str, Any]) -> int:
    from pixelfleet.status import describe

    print(*describe(**settings), sep="\n")
    return 0


def _doctor(settings: dict[str, Any]) -> int:
    from pixelfleet.doctor import examine

    healthy = True
    for passed, line in examine():
        print("ok    " if passed else "FAILED", line, flush=True)
        healthy &= passed
    return 0 if healthy else _RUN_ERROR


def _bench(settings: dict[str, Any]) -> int:
    from pixelfleet.bench import output

    benchmark, as_json = settings.pop("benchmark"), settings.pop("json", False)
    output.show(importlib.import_module(f"pixelfleet.bench.{benchmark}").run(**settings), as_json)
    return 0


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _add_benchmarks(bench: _Parser) -> None:
    bench.set_defaults(run=_bench)
    benchmarks = bench.add_subparsers(dest="benchmark", required=True)

    def add(name: str, about: str) -> _Parser:
        parser = benchmarks.add_parser(name, help=about, description=about, usage=_USAGE)
        parser.add_argument("--json", action="store_true", help="Print one JSON object in place of the table.")
        return parser

    render = add("render", "the ray caster beside physics.render: speed and likeness")
    actor = add("actor", "a whole actor step beside a stock environment and policy")
    env = add("env", "a step of make_env beside dm_control with its own renderer")
    replay = add("replay", "from Redis into the ring, beside stacks stored whole")
    learner = add("learner", "an update, sampling included, beside the usual DrQ or DrQ-v2")
    variants = add("variants", "an update with each augmentation, encoder and kind of trimming")
    system = add("system", "a short run on Ray and Redis, beside the same run inline")
    scale = add("scale", "stand-in actors and a stand-in GPU against a real Redis")
    for parser in (render, actor, env, replay):
        parser.add_argument("--tasks", nargs="+", metavar="TASK", help="Tasks to measure in place of the usual ones.")
    for parser in (actor, env, replay, learner, variants, scale):
        parser.add_argument("--seconds", type=_count, metavar="N", help="About how long each figure is timed for.")
    render.add_argument("--size", type=_count, metavar="N", help="The images' side; 84 by default.")
    render.add_argument("--runs", nargs="+", metavar="DIR", help="Take the states from these runs' policies.")
    render.add_argument("--images", type=_count, metavar="N", help="Images per task.")
    scale.add_argument("--fleets", type=_count, nargs="+", metavar="N", help="Numbers of actors to try.")
    scale.add_argument("--straggle", type=_count, metavar="N", help="Make one chunk in 20 take N times as long.")
    for parser in (actor, env, replay, learner, variants, system, scale):
        parser.add_fields("settings, as for train", Experiment)
    for parser in (learner, variants, system):
        parser.add_fields("placement", Placement, only={"device"})


def _add_study(study: _Parser) -> None:
    study.set_defaults(run=_study)
    study.add_argument(
        "name_or_file", metavar="NAME_OR_FILE", help=f"A TOML file, or {', '.join(definition.BUILT_IN)}."
    )
    study.add_argument("--tasks", "--task", nargs="+", metavar="TASK", help="In place of the study's own.")
    study.add_argument("--seeds", "--seed", nargs="+", type=int, metavar="N", help="In place of the study's own.")
    study.add_argument("--variants", nargs="+", metavar="NAME", help="Only these.")
    study.add_argument("--dry-run", action="store_true", help="List the runs, and start none.")
    study.add_argument("--run-dir", metavar="DIR", help="The study's folder; by default runs/NAME-PRESET.")
    study.add_fields("placement", Placement, only=Placement.model_fields.keys() - {"run_dir", "runtime", "redis_url"})
    study.add_fields("settings for every run", Experiment, only=Experiment.model_fields.keys() - {"task", "seed"})


def _parser() -> _Parser:
    parser = _Parser(prog="pixelfleet", description="Reinforcement learning from pixels.")
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser("train", help="train a policy, or resume a run", usage=_USAGE)
    train.set_defaults(run=_train)
    train.add_argument("--config", metavar="FILE.toml", help="Settings as TOML, with _ for -. Flags override them.")
    train.add_fields("placement, which may change freely", Placement)
    train.add_fields("experiment, which decides the result; defaults come from the preset", Experiment)

    usage = "%(prog)s NAME_OR_FILE [--FLAG VALUE ...]"
    _add_study(commands.add_parser("study", help="train tasks x variants x seeds, or resume that", usage=usage))

    report = commands.add_parser("report", help="turn runs and studies into a page with figures and tables")
    report.set_defaults(run=_printing("reports.report", "report"))
    report.add_argument("folders", nargs="+", metavar="DIR", help="Runs, studies, earlier reports or folders of them.")
    report.add_argument("--out", required=True, metavar="DIR", help="A new folder, or an earlier report's.")

    sheet = commands.add_parser("sheet", help="draw what each augmentation does to an observation")
    sheet.set_defaults(run=_printing("reports.sheet", "sheet"))
    sheet.add_argument("--out", required=True, metavar="FILE.png", help="Or .pdf or .svg.")
    sheet.add_fields("settings", Experiment, only={"task", "preset", "seed", "camera", "image_size", "augment"})

    evaluate = commands.add_parser("evaluate", help="score a run's policy", usage="%(prog)s DIR [--FLAG VALUE ...]")
    evaluate.set_defaults(run=_evaluate)
    evaluate.add_argument("run_dir", metavar="DIR", help="The run folder.")
    evaluate.add_argument(
        "--perturb",
        nargs="+",
        action="extend",
        choices=("colors", "camera", "light"),
        help="Also score it on scenes changed so.",
    )
    evaluate.add_argument(
        "--video",
        nargs="?",
        const="",
        metavar="FILE.gif",
        help="Film the first episode; by default DIR/evaluation.gif.",
    )
    evaluate.add_fields(
        "settings, by default the run's", Experiment, only={"renderer", "camera", "seed", "eval_episodes"}
    )

    export = commands.add_parser("export", help="write a run's policy as ONNX")
    export.set_defaults(run=_printing("export", "export"))
    export.add_argument("run_dir", metavar="DIR", help="The run folder.")
    export.add_argument("--out", metavar="FILE.onnx", help="By default DIR/policy.onnx.")

    status = commands.add_parser("status", help="show a run's progress and its bottleneck")
    status.set_defaults(run=_status)
    status.add_argument("run_dir", metavar="DIR", help="The run folder.")

    dashboard = commands.add_parser("dashboard", help="save a W&B workspace for watching runs")
    dashboard.set_defaults(run=_printing("dashboard", "create"))
    dashboard.add_argument("--entity", help="The W&B user or team; by default WANDB_ENTITY, or your own.")
    dashboard.add_argument("--project", help="By default WANDB_PROJECT, or pixelfleet.")

    commands.add_parser("doctor", help="check what a run relies on").set_defaults(run=_doctor)
    _add_benchmarks(commands.add_parser("bench", help="time a part of the system beside a baseline"))
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        settings = vars(_parser().parse_args(arguments))
        del settings["command"]
        return settings.pop("run")(settings)
    except (UsageError, RunError) as error:
        print(f"pixelfleet: {error}", file=sys.stderr)
        return _USAGE_ERROR if isinstance(error, UsageError) else _RUN_ERROR
    except KeyboardInterrupt:
        return _STOPPED


def exit_with_main() -> NoReturn:
    code = main()
    if code == _STOPPED:
        # All is saved. W&B's exit hook could still wait for its server, past a spot machine's notice.
        sys.stdout.flush()
        os._exit(code)
    sys.exit(code)
