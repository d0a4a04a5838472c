"""An update with each augmentation, encoder and kind of trimming, beside the preset's own."""

from typing import Any

from pixelfleet.bench import learner, timing
from pixelfleet.common import hardware, presets
from pixelfleet.common.config import ENCODERS
from pixelfleet.learner import augmentations

_VARIANTS: list[dict[str, str]] = [
    *({"augment": name} for name in augmentations.NAMES),
    *({"encoder": name} for name in ENCODERS),
    *({"trim": trim, "trimmed": trimmed} for trim in ("soft", "hard") for trimmed in ("plain", "drop")),
]


def run(device: str = "auto", seconds: int = 60, **settings: Any) -> dict[str, Any]:
    place = hardware.find_device(device)
    base = presets.expand_for(place, settings)
    experiments = {
        " ".join(f"--{name} {value}" for name, value in changes.items()): presets.expand_for(place, settings | changes)
        for changes in ({}, *_VARIANTS)
    }
    with hardware.torch_threads(base.threads):
        # Short turns, or the machine's pace would change between one contender and the next.
        turns = {flags: learner.updates(each, place, compact_cycles=2) for flags, each in experiments.items()}
        ms = timing.median_ms(turns, seconds)
    rows = [{"flags": flags, "ms_per_update": taken, "cost": taken / ms[""]} for flags, taken in ms.items() if flags]
    return {"rows": rows, **base.model_dump(include={"preset", "threads", "precision"}), "ms_per_update": ms[""]}
