"""JUnit XML: one test case for the verdict, and one for each bar."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from edgeref.contract.result import Result
from edgeref.messages import printable
from edgeref.reports.tables import bar_figures
from edgeref.verdicts import Verdict


def result_junit(result: Result) -> str:
    root = Element("testsuites", name="edgeref")
    started = result.created_at.strftime("%Y-%m-%dT%H:%M:%S")
    suite = SubElement(root, "testsuite", name=result.challenge, timestamp=started)
    _add_properties(suite, result)
    _add_verdict(suite, result)
    _add_bars(suite, result)
    if result.warnings:
        SubElement(suite, "system-err").text = "\n".join(result.warnings)
    tags = {"tests": "testcase", "failures": "failure", "errors": "error"}
    totals = {name: str(len(suite.findall(f".//{tag}"))) for name, tag in tags.items()}
    root.attrib |= totals | {"time": _seconds(result)}
    suite.attrib |= totals | {"skipped": str(len(suite.findall(".//skipped"))), "time": _seconds(result)}
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_properties(suite: Element, result: Result) -> None:
    figures = {"verdict": result.verdict, "score": result.score, **result.metrics}
    figures |= result.timing.model_dump(
        include={"clock", "reported_s", "measured_s", "wall_s", "seconds_per_item"}
    )
    properties = SubElement(suite, "properties")
    for name, value in figures.items():
        if value is not None:
            SubElement(properties, "property", name=printable(name), value=str(value))


def _add_verdict(suite: Element, result: Result) -> None:
    case = SubElement(suite, "testcase", classname=result.challenge, name="verdict", time=_seconds(result))
    if result.verdict is not Verdict.ACCEPTED:
        tag = "error" if result.verdict is Verdict.REFEREE_ERROR else "failure"
        SubElement(case, tag, type=str(result.verdict), message=result.verdict.meaning).text = result.message


def _add_bars(suite: Element, result: Result) -> None:
    for bar in result.bars:
        case = SubElement(
            suite, "testcase", classname=result.challenge, name=printable(bar.setting), time="0"
        )
        found = "The value is {}; the limit is {}.".format(*bar_figures(bar))
        if not bar.applies:
            SubElement(case, "skipped", message=f"The bar does not bind this device or clock. {found}")
        elif not bar.passed:
            SubElement(case, "failure", type=str(Verdict.DISQUALIFIED), message=found)


def _seconds(result: Result) -> str:
    return f"{sum(execution.wall_s or 0 for execution in result.executions):.3f}"
