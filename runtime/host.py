"""The boundary between native code and the steps that run in NumPy."""

import json
from collections.abc import Sequence

import numpy as np

from fuseline.errors import InputError
from fuseline.runtime.abi import STRING, Kind
from fuseline.runtime.functions import FUNCTIONS
from fuseline.runtime.inputs import Array


class Strings:
    """The strings of one run. Native code moves and compares their numbers, and zero is the empty one."""

    def __init__(self) -> None:
        self._numbers, self._texts = {"": 0}, [""]

    def encode(self, array: Array) -> Array:
        """Like `decode`, leaves an array of any other type as it is."""
        if array.dtype != object:
            return array
        return np.fromiter(map(self._number, array.flat), np.uint64).view(STRING).reshape(array.shape)

    def decode(self, array: Array) -> Array:
        if array.dtype != STRING:
            return array
        texts = map(self._texts.__getitem__, array.view(np.uint64).ravel().tolist())
        return np.fromiter(texts, object).reshape(array.shape)

    def _number(self, text: str) -> int:
        if text not in self._numbers:
            self._numbers[text] = len(self._texts)
            self._texts.append(text)
        return self._numbers[text]


class Host:
    """One step of a program. It lasts as long as the program does, and so does its random state."""

    def __init__(self, source: str, function: str, settings: str) -> None:
        self._source, self._function = source, FUNCTIONS[function](**json.loads(settings))

    def __call__(self, strings: Strings, operands: Sequence[Array], kinds: Sequence[Kind]) -> list[Array]:
        """Gives new, dense arrays of these types and ranks."""
        try:
            with np.errstate(all="ignore"):
                results = self._function(*map(strings.decode, operands))
                arrays = [
                    strings.encode(np.array(result, object if dtype == STRING else dtype, order="C"))
                    for result, (dtype, _) in zip(results, kinds, strict=True)
                ]
        except (ValueError, OverflowError, MemoryError) as error:
            raise InputError(f"{self._source}: {error}.") from error
        assert [array.ndim for array in arrays] == [rank for _, rank in kinds]
        return arrays
