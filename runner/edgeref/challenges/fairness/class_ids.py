"""Reads a label, which is a class's name or its id."""

from collections.abc import Sequence

from edgeref.formats.folders import normal_name
from edgeref.formats.tables import whole_number
from edgeref.messages import excerpt


class ClassIds:
    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._exact = {normal_name(name): index for index, name in enumerate(classes)}
        self._any_case: dict[str, int | None] = {}
        for name, index in self._exact.items():
            self._any_case[name.casefold()] = None if name.casefold() in self._any_case else index
        numerals = {n: index for name, index in self._exact.items() if (n := whole_number(name)) is not None}
        # Where classes are called 1, 2 and 3, a number that could also be an id would be ambiguous.
        self._takes_ids = not numerals
        self._numbers = numerals or {index: index for index in range(len(classes))}

    def find(self, label: str) -> int | None:
        if label in self._exact:
            return self._exact[label]
        number = whole_number(label)
        return self._any_case.get(label.casefold()) if number is None else self._numbers.get(number)

    def refusal(self, label: str) -> str:
        ids = f", or an id from 0 to {len(self._classes) - 1}" if self._takes_ids else ""
        return f"'{excerpt(label)}' is no class. Use one of {excerpt(', '.join(self._classes), 300)}{ids}."
