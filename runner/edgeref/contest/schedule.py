"""What the calendar says at a given moment: the open phase, the freeze and the reveal."""

from datetime import datetime

from edgeref.contest.config import ContestConfig, Phase
from edgeref.contest.refusals import Closed, NotFound
from edgeref.messages import unknown


def open_phase(config: ContestConfig, moment: datetime) -> Phase | None:
    phase = latest_phase(config, moment)
    return phase if _has_opened(phase, moment) and not _has_closed(phase, moment) else None


def latest_phase(config: ContestConfig, moment: datetime) -> Phase:
    """The last one that has opened, or else the first."""
    return next((phase for phase in reversed(config.phases) if _has_opened(phase, moment)), config.phases[0])


def phase_named(config: ContestConfig, name: str | None, moment: datetime) -> Phase:
    """With no name, the latest."""
    phases = {phase.name: phase for phase in config.phases}
    if name and name not in phases:
        raise NotFound(unknown("phase", name, phases))
    return phases[name] if name else latest_phase(config, moment)


def require_open(config: ContestConfig, moment: datetime) -> Phase:
    if phase := open_phase(config, moment):
        return phase
    for phase in config.phases:
        if phase.opens and moment < phase.opens:
            raise Closed(f"The phase '{phase.name}' opens on {local_text(config, phase.opens)}. Submit then.")
    end = config.phases[-1].closes or moment
    raise Closed(f"The contest closed on {local_text(config, end)}, and takes no more submissions.")


def is_revealed(config: ContestConfig, moment: datetime) -> bool:
    """Every phase waits for the contest's end, since all phases use the same hidden data."""
    end = config.reveals or config.phases[-1].closes
    return end is not None and moment > end


def frozen_since(config: ContestConfig, phase: Phase, moment: datetime) -> datetime | None:
    """While this is not None, the leaderboard leaves out what was submitted after it."""
    has_thawed = is_revealed(config, moment) if phase == config.phases[-1] else _has_closed(phase, moment)
    return phase.freezes if phase.freezes and phase.freezes <= moment and not has_thawed else None


def local_text(config: ContestConfig, moment: datetime) -> str:
    return f"{moment.astimezone(config.zone):%Y-%m-%d at %H:%M} ({config.timezone})"


def _has_opened(phase: Phase, moment: datetime) -> bool:
    return phase.opens is None or phase.opens <= moment


def _has_closed(phase: Phase, moment: datetime) -> bool:
    return phase.closes is not None and moment > phase.closes
