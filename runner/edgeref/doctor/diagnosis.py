"""What `edgeref doctor` reports."""

from typing import Literal

from pydantic import computed_field

from edgeref.contract.models import Record, Text
from edgeref.verdicts import Verdict


class Check(Record):
    """A warning leaves the device usable. Whatever is not `ok` has a remedy."""

    name: str
    status: Literal["ok", "warning", "failed"]
    detail: Text
    remedy: Text = ""

    @classmethod
    def ok(cls, name: str, detail: str) -> "Check":
        return cls(name=name, status="ok", detail=detail)

    @classmethod
    def warning(cls, name: str, detail: str, remedy: str) -> "Check":
        return cls(name=name, status="warning", detail=detail, remedy=remedy)

    @classmethod
    def failed(cls, name: str, detail: str, remedy: str) -> "Check":
        return cls(name=name, status="failed", detail=detail, remedy=remedy)

    @classmethod
    def of_error(cls, name: str, error: Exception) -> "Check":
        """edgeref's messages give the cause in one sentence, and then the remedy."""
        cause, _, remedy = str(error).partition(". ")
        return cls.failed(name, cause + "." * bool(remedy), remedy)


class Diagnosis(Record):
    device: str
    checks: list[Check]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def healthy(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    @property
    def exit_status(self) -> int:
        """Naming a board that this machine is not is the caller's mistake. The rest are the machine's."""
        failed = [check.name for check in self.checks if check.status == "failed"]
        return 2 if "board" in failed else Verdict.REFEREE_ERROR.exit_status if failed else 0
