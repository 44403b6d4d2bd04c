"""Makes outputs that did not come from our sandbox as safe to read as those that did."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from edgeref.errors import FormatError, InvalidOutput, blame
from edgeref.formats.archives import SizeLimits, unpack_zip
from edgeref.formats.folders import digest, irregular_kind, walk
from edgeref.messages import excerpt, summarise
from edgeref.stages.dataset import Dataset
from edgeref.stages.planning import output_file_limit

_LEAST_UNPACKED_MB = 2048


def screened(outputs: Path, dataset: Dataset, work: Path) -> Path:
    """A regular file, or a folder of regular files. A zip is unpacked below `work`."""
    with blame(InvalidOutput):
        if outputs.is_dir():
            _require_regular_files(outputs)
        elif not outputs.is_file():
            raise InvalidOutput(
                f"{excerpt(outputs.name)} is no regular file. Give a folder, a file or a zip."
            )
        elif outputs.suffix.lower() == ".zip":
            unpacked_mb = max(dataset.challenge.settings.output_mb, _LEAST_UNPACKED_MB)
            unpack_zip(outputs, work / "outputs", SizeLimits(unpacked_mb, 2 * output_file_limit(dataset)))
            return work / "outputs"
    return outputs


def digest_beside_data(outputs: Path, dataset: Dataset) -> str | None:
    """The outputs' digest. A lone file is slow to hash, so the data's digest is taken at the same time."""
    with ThreadPoolExecutor(1) as pool:
        if outputs.is_file():
            # The data set keeps its digest. A fault is raised again when that is asked for.
            pool.submit(lambda: dataset.source)
        return _digest_of_outputs(outputs)


def _digest_of_outputs(outputs: Path) -> str | None:
    """None for outputs that `screened` will refuse, whose links must not be followed."""
    with suppress(FormatError, InvalidOutput):
        if outputs.is_dir():
            _require_regular_files(outputs)
        if outputs.is_dir() or outputs.is_file():
            return digest(outputs)
    return None


def _require_regular_files(folder: Path) -> None:
    problems = [
        f"{excerpt(name)} is {irregular_kind(entry.stat(follow_symlinks=False).st_mode)}; outputs must be regular "
        "files. Put the file itself there."
        for name, entry in walk(folder, follow_links=False)
        if not entry.is_file(follow_symlinks=False)
    ]
    if problems:
        raise InvalidOutput(summarise(problems))
