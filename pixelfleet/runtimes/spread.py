"""Which machine of a cluster each part runs on."""

from collections import Counter
from collections.abc import Mapping


def spread(places: Mapping[str, str | None], cpus: Mapping[str, float]) -> dict[str, str]:
    """Shares parts among machines in proportion to their CPUs, and moves as few as it can.

    `places` has each part's machine so far, if any. Of equal machines, the earlier in `cpus` is filled first.
    """
    held, room = Counter(places.values()), Counter[str]()
    for _ in places:
        room[min(cpus, key=lambda machine: ((room[machine] + 1) / cpus[machine], held[machine] <= room[machine]))] += 1
    staying = {}
    for part, machine in places.items():
        if machine and room[machine]:
            room[machine] -= 1
            staying[part] = machine
    free = room.elements()
    return {part: staying.get(part) or next(free) for part in places}
