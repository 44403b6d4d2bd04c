"""How the caller of an executor follows and steers it."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from edgeref.errors import Cancelled
from edgeref.progress import SILENT, Progress


@dataclass(frozen=True)
class Hooks:
    progress: Progress = SILENT
    ready: Callable[[], object] = lambda: None
    """Called when all is set up and before the submission starts. It may wait, or raise to stop the job."""
    cancel: threading.Event = field(default_factory=threading.Event)
    run_scope: ExitStack | None = None
    """Closed when the whole run has been judged, and shown the error if it was not."""
    waiting: Callable[[], object] = lambda: None
    """Called before the wait for a container to start, in which work on another thread delays nothing."""

    def raise_if_cancelled(self) -> None:
        if self.cancel.is_set():
            raise Cancelled("The run was cancelled.")
