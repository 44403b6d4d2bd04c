"""For a challenge of another package, whose statistics have a layout of its own."""

from edgeref.reports.html.accuracy import breakdown_cards, metrics_card, spread_cards, worst_item_cards
from edgeref.reports.html.blocks import Block
from edgeref.reports.html.subject import Subject


def _tables(subject: Subject) -> list[Block]:
    return [metrics_card(subject.result), *breakdown_cards(subject.result)]


SECTIONS = {"Accuracy": [_tables], "Weakest items": [spread_cards, worst_item_cards]}
