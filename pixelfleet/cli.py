"""The command line. Its flags are the fields of the settings models."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic import BaseModel

from pixelfleet.common.config import Experiment, Placement
from pixelfleet.common.errors import RunError, UsageError, unknown

_USAGE_ERROR, _RUN_ERROR, _STOPPED = 2, 1, 130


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

    def add_fields(self, title: str, model: type[BaseModel]) -> None:
        group = self.add_argument_group(title)
        for name, field in model.model_fields.items():
            kind = get_origin(field.annotation)
            group.add_argument(
                f"--{name.replace('_', '-')}",
                choices=get_args(field.annotation) if kind is Literal else None,
                metavar=None if kind is Literal else "N" if field.annotation in (int, float) else name.upper(),
                nargs="+" if kind is tuple else None,
                type=int if kind is tuple else str,
                help=field.description,
            )


def _train(settings: dict[str, Any]) -> int:
    from pixelfleet.launch import train

    return 0 if train(**settings)["status"] == "finished" else _STOPPED


def _parser() -> _Parser:
    parser = _Parser(prog="pixelfleet", description="Reinforcement learning from pixels.")
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser("train", help="train a policy, or resume a run", usage="%(prog)s [--FLAG VALUE ...]")
    train.set_defaults(run=_train)
    train.add_argument("--config", metavar="FILE.toml", help="Settings as TOML, with _ for -. Flags override them.")
    train.add_fields("placement, which may change freely", Placement)
    train.add_fields("experiment, which decides the result; defaults come from the preset", Experiment)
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
