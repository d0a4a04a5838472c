"""A CUDA graph for the CPU: an update's kernels, recorded once and repeated on the same memory.

That spares a small update its Python, its autograd and most of its allocations. The bits are the same.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten


def record[Result](work: Callable[[], Result]) -> Callable[[], Result]:
    """Gives a function that repeats `work`, into the tensors that it gave this time."""
    with _Tape() as tape:
        result = work()

    @torch.inference_mode()
    def replay() -> Result:
        for call in tape.calls:
            call()
        return result

    return replay


class _Tape(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], object]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing here is compiled, and importing the compiler takes over a second.

    def __torch_dispatch__(self, operation: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _refuse_unrepeatable(operation, args)
        call = functools.partial(operation._op, *args, **kwargs or {})
        result = call()
        if operation._schema.is_mutable:
            self.calls.append(call)
        elif operation in (aten._to_copy.default, aten.clone.default):
            self.calls.append(functools.partial(result.copy_, args[0]))
        elif not (operation.is_view or operation is aten._unsafe_view.default or "empty" in operation.name()):
            self.calls.append(_into(tree_leaves(result), operation, call))
        return result


def _refuse_unrepeatable(operation: OpOverload, args: Any) -> None:
    if operation is aten.index.Tensor:
        reads_back = any(index is not None and index.dtype == torch.bool for index in args[1])
    else:
        reads_back = bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags})
    if reads_back or operation is aten.lift_fresh.default or torch.Tag.nondeterministic_seeded in operation.tags:
        raise RuntimeError(f"{operation} draws at random, or passes data between Python and tensors")


def _into(recorded: list[Tensor | None], operation: OpOverload, call: functools.partial) -> Callable[[], object]:
    if writing := _with_out_arguments(operation):
        names = [argument.name for argument in writing._schema.arguments if argument.is_out]
        return functools.partial(writing._op, *call.args, **call.keywords, **dict(zip(names, recorded, strict=True)))

    def call_and_copy() -> None:
        found = call()
        for old, new in zip(recorded, found if isinstance(found, tuple | list) else [found], strict=True):
            if old is not None:
                old.copy_(new)

    return call_and_copy


@functools.cache
def _with_out_arguments(operation: OpOverload) -> OpOverload | None:
    def inputs(overload: OpOverload) -> list[tuple[str, str]]:
        return [(argument.name, str(argument.type)) for argument in overload._schema.arguments if not argument.is_out]

    for name in operation.overloadpacket.overloads():
        other = getattr(operation.overloadpacket, name)
        # A generated one only calls the plain one and copies, and fails on a gradient that was not asked for.
        if other._schema.is_mutable and torch.Tag.generated not in other.tags and inputs(other) == inputs(operation):
            return other
    return None
