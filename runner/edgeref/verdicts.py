"""The catalogue of verdicts, which feeds messages, exit statuses and the manual."""

from enum import StrEnum


class Verdict(StrEnum):
    """What the referee decided about a submission."""

    ACCEPTED = "accepted"
    DISQUALIFIED = "disqualified"
    INVALID_SUBMISSION = "invalid_submission"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    OUTPUT_LIMIT = "output_limit"
    INVALID_OUTPUT = "invalid_output"
    INVALID_TIMING = "invalid_timing"
    REFEREE_ERROR = "referee_error"

    @property
    def meaning(self) -> str:
        """A fixed sentence, which holds no text that a submission could choose."""
        return _MEANINGS[self]

    @property
    def exit_status(self) -> int:
        return {Verdict.ACCEPTED: 0, Verdict.REFEREE_ERROR: 3}.get(self, 1)


_MEANINGS = {
    Verdict.ACCEPTED: "Passed every check that was made.",
    Verdict.DISQUALIFIED: "Valid, but under the challenge's bar for accuracy or speed.",
    Verdict.INVALID_SUBMISSION: "The package breaks the contract.",
    Verdict.CRASHED: "The program failed or ended with a status other than 0.",
    Verdict.TIMEOUT: "The program was still running at the time limit.",
    Verdict.OUT_OF_MEMORY: "The program used more memory than the limit allows.",
    Verdict.OUTPUT_LIMIT: "The program wrote more bytes or files than the limits allow.",
    Verdict.INVALID_OUTPUT: "The outputs have the wrong count, name, shape, type or values.",
    Verdict.INVALID_TIMING: "The program printed no usable inference time.",
    Verdict.REFEREE_ERROR: "A fault of the referee or its machine, never the contestant's.",
}
