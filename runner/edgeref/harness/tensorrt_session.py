"""Starts TensorRT, and keeps what it logs: it reports most failures as None or False, with no reason."""

from typing import Any, List, Type

from .cuda import Cuda
from .faults import BadModel, HarnessError, Unavailable, quoted
from .model import failing_as

# trt.nptype fails on some pairs of TensorRT and NumPy.
_TYPE_NAMES = {"FLOAT": "float32", "HALF": "float16"}
_ERRORS_KEPT = 3


class TensorRtSession:
    def __init__(self) -> None:
        try:
            import tensorrt
        except ImportError as error:
            raise Unavailable(
                f"TensorRT cannot be imported in the sandbox ({quoted(error)}). Run `edgeref doctor` on the board."
            ) from None
        self.cuda = Cuda()
        self.trt: Any = tensorrt
        self.title = f"TensorRT {tensorrt.__version__}"
        self._errors: List[str] = []
        self.logger = _recording_logger(tensorrt, self._errors)
        tensorrt.init_libnvinfer_plugins(self.logger, "")

    def require(self, result: Any, what: str, remedy: str, fault: Type[HarnessError] = BadModel) -> Any:
        """`result`, unless it is one of TensorRT's ways of failing."""
        if result is None or result is False:
            with failing_as(fault, f"{self.title} {what}", remedy):
                raise RuntimeError("; ".join(self._errors) or "it gave no reason")
        return result


def type_name(data_type: Any) -> str:
    name: str = data_type.name
    return _TYPE_NAMES.get(name, name.lower())


def _recording_logger(trt: Any, errors: List[str]) -> Any:
    severities = trt.ILogger.Severity

    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if severity in (severities.INTERNAL_ERROR, severities.ERROR) and len(errors) < _ERRORS_KEPT:
                errors.append(quoted(message))

    return Logger()
