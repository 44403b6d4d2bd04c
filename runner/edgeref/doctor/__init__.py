"""Whether this machine can run a device's jobs, with the remedy for each thing that stops it."""

from collections.abc import Callable
from functools import partial

from edgeref.contract.device import DeviceProfile
from edgeref.devices.engine import Engine, connect
from edgeref.devices.images import device_image, find_device_image
from edgeref.devices.options import require_host
from edgeref.doctor import machine
from edgeref.doctor.diagnosis import Check, Diagnosis
from edgeref.doctor.emulation import check_emulation
from edgeref.doctor.sensors import check_sensors
from edgeref.errors import RefereeError, Ruling, UsageError
from edgeref.executors.hooks import Hooks
from edgeref.progress import SILENT, Progress

__all__ = ["Check", "Diagnosis", "examine"]


def examine(device: DeviceProfile, progress: Progress = SILENT, *, build: bool = True) -> Diagnosis:
    """Where all else is well, this ends with a real inference in the sandbox, on the GPU if there is one.

    Without `build`, a missing image is only a warning, and there is no inference.
    """
    if device.executor == "aihub":
        return Diagnosis(device=device.name, checks=[_attempt("aihub", partial(_check_hub, device))])
    checks = [_attempt("board", partial(_check_board, device))]
    try:
        with connect() as engine:
            checks.append(machine.check_engine(engine))
            checks.append(_attempt("limits", partial(machine.check_limits, engine, device)))
            checks.append(machine.check_capacity(engine, device))
            if checks[0].status == "ok":
                checks.append(check_emulation(engine, device))
                checks.append(_attempt("runtime", partial(machine.check_runtime, engine, device)))
                checks.append(_attempt("sensors", partial(check_sensors, device, engine.is_local)))
            checks.append(machine.check_disk(engine))
            if Diagnosis(device=device.name, checks=checks).healthy:
                checks.append(_attempt("image", partial(_check_image, engine, device, progress, build)))
                if checks[-1].status == "ok":
                    checks.append(_attempt("inference", partial(_check_inference, device, progress)))
    except RefereeError as error:
        checks += [Check.of_error("engine", error), machine.check_disk(None)]
    return Diagnosis(device=device.name, checks=checks)


def _attempt(name: str, check: Callable[[], Check]) -> Check:
    try:
        return check()
    except (Ruling, UsageError) as error:
        return Check.of_error(name, error)


def _check_hub(device: DeviceProfile) -> Check:
    from edgeref.executors.aihub import diagnose

    return Check.ok("aihub", diagnose(device))


def _check_board(device: DeviceProfile) -> Check:
    require_host(device)
    return machine.describe_host()


def _check_image(engine: Engine, device: DeviceProfile, progress: Progress, build: bool) -> Check:
    image = device_image(engine, device, progress) if build else find_device_image(engine, device)
    if image is None:
        return Check.warning(
            "image",
            "It is not here yet, so nothing was run.",
            f"Run `edgeref image build --device {device.name}`, or `edgeref image load`.",
        )
    return Check.ok("image", image.id)


def _check_inference(device: DeviceProfile, progress: Progress) -> Check:
    from edgeref.executors.model_probe import probe

    if not {"onnxruntime", "tensorrt"}.intersection(device.runtimes):
        detail = "Not tried, because the device takes no ONNX files."
        return Check.warning("inference", detail, "Try it with `edgeref demo --device` or a submission.")
    execution = probe(device, hooks=Hooks(progress=progress))
    if execution.failure or execution.model is None:
        remedy = f"Rebuild the image with `edgeref image build --device {device.name} --force`."
        if device.l4t:
            remedy += " Check that the host has all of JetPack, with nvidia-l4t-dla-compiler on r36."
        return Check.failed("inference", f"{execution.failure}: {execution.message}", remedy)
    return Check.ok("inference", f"A small model ran in the sandbox on {execution.model.backend}.")
