"""Writing a few ONNX nodes by hand, as one would call functions."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

Branch = Callable[["Nodes"], Sequence[str]]


class Nodes:
    """`nodes.Mul(a, b)` adds a node and gives the name of its output. An input that is no name becomes a constant."""

    def __init__(self, prefix: str, numbers: Iterator[int] | None = None) -> None:
        self.prefix, self.numbers = prefix, numbers or count()
        self.added: list[NodeProto] = []

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add(*inputs: Any, **attributes: Any) -> str:
            return self._add(operator, inputs, 1, attributes)[0]

        return add

    def cast(self, value: str, dtype: Any) -> str:
        return self.Cast(value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def either(self, condition: str, then: Branch, otherwise: Branch) -> list[str]:
        """Only the branch that the `condition` picks runs."""
        graphs = {}
        for key, branch in (("then_branch", then), ("else_branch", otherwise)):
            inner = Nodes(self.prefix, self.numbers)
            outputs = [helper.make_empty_tensor_value_info(inner.Identity(each)) for each in branch(inner)]
            graphs[key] = helper.make_graph(inner.added, key, [], outputs)
        return self._add("If", [condition], len(outputs), graphs)

    def _add(self, operator: str, inputs: Sequence[Any], outputs: int, attributes: dict[str, Any]) -> list[str]:
        given = [
            x if isinstance(x, str) else self.Constant(value=numpy_helper.from_array(np.asarray(x))) for x in inputs
        ]
        names = [f"{self.prefix}/{next(self.numbers)}" for _ in range(outputs)]
        self.added.append(helper.make_node(operator, given, names, names[0], **attributes))
        return names
