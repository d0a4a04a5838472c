"""A study's TOML file, and the grid of runs that it stands for."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pixelfleet.common import spelling
from pixelfleet.common.errors import UsageError, unknown

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.toml"))}
_MOST_RUNS = 10_000
_NOT_FOR_STUDIES = {
    "task": "name it in the list `tasks`",
    "seed": "name it in the list `seeds`",
    "runtime": "each run of a study is inline",
    "redis_url": "each run of a study is inline",
}

_Count = Annotated[int, BeforeValidator(spelling.count), Field(ge=0)]
_Tasks = Annotated[list[str], Field(min_length=1)]
_Seeds = Annotated[list[_Count], Field(min_length=1)]


class Variant(BaseModel):
    """Any other key is a setting."""

    model_config = ConfigDict(extra="allow")

    tasks: _Tasks | None = None
    seeds: _Seeds | None = None
    against: str | None = None
    """The variant that a report compares it with; by default the first."""


class Cell(NamedTuple):
    """The runs that differ only by their seed."""

    task: str
    variant: str
    against: str
    seeds: list[int]
    settings: dict[str, Any]


class Definition(BaseModel):
    model_config = ConfigDict(extra="forbid")

    about: str = ""
    tasks: _Tasks = ["cartpole_swingup"]
    seeds: _Seeds = [1, 2, 3]
    marks: list[_Count] = []
    """Frames at which a report scores the runs, besides their budget."""
    settings: dict[str, Any] = {}
    variants: Annotated[dict[str, Variant], Field(min_length=1)] = {"default": Variant()}

    def cells(
        self, flags: Mapping[str, Any], tasks: Sequence[str], seeds: Sequence[int], variants: Sequence[str]
    ) -> list[Cell]:
        """Flags override the shared settings. The three lists, where not empty, replace the file's."""
        cells = []
        for name in dict.fromkeys(variants or self.variants):
            variant = self._variant(name)
            own, against = spelling.settings(variant.model_extra or {}), variant.against or next(iter(self.variants))
            self._variant(against)
            if clashes := sorted(own.keys() & flags.keys()):
                raise UsageError(f"the variant {name} sets {clashes[0]}, so no flag can; write a study of your own")
            settings = spelling.settings(self.settings) | dict(flags) | own
            for setting in settings.keys() & _NOT_FOR_STUDIES.keys():
                raise UsageError(f"a study cannot set {setting}; {_NOT_FOR_STUDIES[setting]}")
            own_seeds = [*dict.fromkeys(seeds or variant.seeds or self.seeds)]
            cells += [Cell(task, name, against, own_seeds, settings) for task in tasks or variant.tasks or self.tasks]
        if (runs := sum(len(cell.seeds) for cell in cells)) > _MOST_RUNS:
            raise UsageError(f"a study can have {_MOST_RUNS:,} runs, and this one has {runs:,}")
        return cells

    def _variant(self, name: str) -> Variant:
        if name not in self.variants:
            raise unknown("variant", name, self.variants)
        for key, value in (self.variants[name].model_extra or {}).items():
            if isinstance(value, dict):
                raise UsageError(f'TOML splits a name at its dots, so quote it: [variants."{name}.{key}"]')
        if not re.fullmatch(r"\w[\w.+=, -]{0,59}", name):
            raise UsageError(f"the variant {name!r} names a folder; use up to 60 letters, digits, spaces and ._+=,-")
        return self.variants[name]


def read(name_or_file: str) -> tuple[str, Definition]:
    """With the study's name."""
    path = Path(name_or_file).expanduser()
    if not path.is_file() and not path.suffix:
        if spelling.name(name_or_file) not in BUILT_IN:
            raise unknown("study", name_or_file, BUILT_IN)
        path = BUILT_IN[spelling.name(name_or_file)]
    try:
        return path.stem, Definition.model_validate(spelling.read_toml(path))
    except ValidationError as error:
        fault = error.errors()[0]
    keys = f"; a study has {', '.join(Definition.model_fields)}, and settings go under [settings]"
    hint = keys if fault["type"] == "extra_forbidden" else ""
    raise UsageError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}{hint}")
