"""Turns the ILSVRC 2012 devkit's class ids into a truth file of names."""

import io
from pathlib import Path

from edgeref.errors import FormatError, UsageError, blame, require_extra
from edgeref.formats.folders import unwrap
from edgeref.formats.labels import read_lines, short_name
from edgeref.formats.tables import whole_number
from edgeref.formats.text import read_bytes
from edgeref.ilsvrc.result_files import check_target, write_file
from edgeref.messages import excerpt

META_LIMIT_MB = 16
_META, _IDS = "data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt"


def write_validation_labels(devkit: Path, target: Path) -> int:
    """Write a name for each validation image, and return their count."""
    require_extra("tflite", "scipy")
    with blame(UsageError):
        devkit = next((folder for folder in (devkit, unwrap(devkit)) if (folder / _META).exists()), devkit)
        check_target("validation_labels_output", target, [devkit / _META, devkit / _IDS])
        names = _synset_names(devkit / _META)
        labels = []
        for number, line in enumerate(filter(None, read_lines(devkit / _IDS)), 1):
            if (synset := whole_number(line)) is None or synset not in names:
                raise FormatError(
                    f"{_IDS}: entry {number:,} is '{excerpt(line)}', which is no id in {_META}. Unpack the "
                    "devkit again."
                )
            labels.append(names[synset])
    if not labels:
        raise UsageError(f"{_IDS} is empty. Unpack the devkit again.")
    write_file(target, (f"{label}\n".encode() for label in labels))
    return len(labels)


def _synset_names(path: Path) -> dict[int, str]:
    """Each record of `synsets` has its id first and its words third."""
    import numpy as np
    from scipy.io import loadmat

    content = read_bytes(path, META_LIMIT_MB)
    try:
        synsets = np.atleast_1d(
            loadmat(io.BytesIO(content), squeeze_me=True, variable_names=["synsets"])["synsets"]
        )
        return {int(synset[0]): short_name(str(synset[2])) for synset in synsets}
    except Exception as error:  # SciPy's reader lets errors of many kinds out of a damaged file.
        raise FormatError(
            f"{_META} holds no readable 'synsets' ({excerpt(error)}). Use the devkit for tasks 1 and 2."
        ) from None
