"""The head of the page: the figures that rank, and where they stand against the bars."""

from dataclasses import dataclass

from edgeref.challenges.registry import AnyChallenge
from edgeref.contract.result import Bar, Result
from edgeref.reports.numerals import duration, number, span
from edgeref.reports.tables import bar_figures, bar_outcome


@dataclass(frozen=True)
class Gauge:
    """Positions are percentages of the track."""

    value: float
    limit: float
    tone: str
    text: str


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    detail: str
    gauge: Gauge | None = None


def tiles(result: Result, challenge: AnyChallenge | None) -> list[Tile]:
    noun = challenge.item_noun if challenge else "item"
    metric = challenge.accuracy_metric if challenge else next(iter(result.metrics), "")
    gauges = {bar.setting: _gauge(bar) for bar in result.bars}
    found = []
    # The two geometries of depth give scores far apart.
    geometry = f", {result.settings['geometry']} geometry" if "geometry" in result.settings else ""
    is_score = metric in result.metrics and result.metrics[metric] == result.score
    if result.metrics and not is_score:
        untimed = "Needs a time" if result.score is None and not result.timing.seconds_per_item else ""
        found.append(Tile(f"Score{geometry}", number(result.score), _interval(result, "score") or untimed))
    if metric in result.metrics:
        label, value = f"Score: {metric}{geometry}" if is_score else metric, number(result.metrics[metric])
        found.append(Tile(label, value, _interval(result, metric), gauges.get(f"min_{metric}")))
    if seconds := result.timing.seconds_per_item:
        clock = f"On the {result.timing.clock} clock"
        found.append(Tile(f"Time per {noun}", duration(seconds), clock, gauges.get("max_seconds_per_image")))
    if found and result.items:
        found.append(Tile(f"{noun.capitalize()}s", f"{result.items:,}", _standing(result)))
    return found


def _interval(result: Result, name: str) -> str:
    return f"95% interval {span(result.intervals[name])}" if name in result.intervals else ""


def _standing(result: Result) -> str:
    if result.rankable:
        return "Rankable"
    if result.environment.emulated:
        return "Not rankable: emulated"
    return "Not rankable: not isolated" if result.environment.isolated is False else "Not rankable"


def _gauge(bar: Bar) -> Gauge:
    end = 1.15 * max(bar.value, bar.limit) or 1
    tone = "neutral" if not bar.applies else "good" if bar.passed else "bad"
    bound = "At least" if bar.setting.startswith("min_") else "At most"
    text = f"{bound} {bar_figures(bar)[1]}: {bar_outcome(bar)}"
    return Gauge(100 * bar.value / end, 100 * bar.limit / end, tone, text)
