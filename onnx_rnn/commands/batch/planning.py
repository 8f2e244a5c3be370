"""Turn a folder into jobs whose outputs mirror its tree."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path, PurePath

from onnx_rnn.commands.batch.jobs import Job, Settings
from onnx_rnn.commands.batch.outcomes import Outcome
from onnx_rnn.commands.shared.formats import is_deployed
from onnx_rnn.core import files
from onnx_rnn.core.notes import Note
from onnx_rnn.from_tensorflow.files.finding import Found, PassedOver, find_models
from onnx_rnn.onnx_file.file import is_onnx, is_written_by_us

_ENDINGS = r"(?i)(?<=.)(\.(h5|hdf5|keras|json|pb|pbtxt|meta|index|ckpt|onnx|tflite|zip|tar|tgz|gz|bz2|xz))+$"


def plan_folder(root: Path, folder: Path, settings: Settings) -> tuple[list[Job], list[Outcome]]:
    """The jobs, and an "ignored" outcome for each file that looks like a model but is not converted."""

    def relative(path: Path) -> PurePath:
        return path.relative_to(root) if path != root else PurePath(root.name or "model")

    entries = [_unless_ours(entry) for entry in find_models(root, [folder], is_deployed)]
    models = [entry for entry in entries if isinstance(entry, Found)]
    names, sources = [relative(found.named_after) for found in models], [found.source for found in models]
    jobs = []
    outputs = output_names(names, sources, folder, exports=[found.source for found in models if found.is_tfjs])
    for found, name, output in zip(models, names, outputs, strict=True):
        job = Job(name.as_posix(), found.source, folder, output, settings, root)
        if found.weights:
            paired = replace(settings, options=replace(settings.options, weights=found.weights))
            job = replace(job, settings=paired, notes=(Note("assumption", found.pairing),))
        jobs.append(job)
    others = (entry for entry in entries if not isinstance(entry, Found))
    return jobs, [Outcome(relative(entry.path).as_posix(), "ignored", entry.reason) for entry in others]


def _unless_ours(entry: Found | PassedOver) -> Found | PassedOver:
    if isinstance(entry, Found) and is_onnx(entry.source) and is_written_by_us(entry.source):
        return PassedOver(entry.source, "onnx-rnn wrote this file. To check it, use `onnx-rnn verify`.")
    return entry


def output_names(names: list[PurePath], sources: list[Path], folder: Path, exports: Collection[Path] = ()) -> list[str]:
    """The output in `folder` of each of the sources, which have these names. None replaces a source.

    A model that another converter wrote chooses last, so that its original beside it keeps the plain name. `exports`
    are such models in a format of TensorFlow's.
    """
    taken, outputs = claims_of_sources(sources, folder), dict[int, str]()
    is_late = [source in exports or is_deployed(source) for source in sources]
    for turn in (False, True):
        places = [place for place, late in enumerate(is_late) if late == turn]
        outputs |= zip(places, free_names([names[place] for place in places], taken), strict=True)
    return [outputs[place] for place in range(len(names))]


def claims_of_sources(sources: Iterable[Path], folder: Path) -> set[str]:
    """Those of the outputs that would replace a source, or the link to one."""
    named = [path for path in sources if path.suffix.lower() == ".onnx"]
    links = (Path(os.path.realpath(path.parent), path.name) for path in named)
    real = (*links, *(Path(os.path.realpath(path)) for path in named))
    return {claim_of(path.relative_to(folder).as_posix()) for path in real if path.is_relative_to(folder)}


def free_names(sources: list[PurePath], taken: set[str]) -> list[str]:
    """`a/m.h5` gives `a/m.onnx`. Where that would clash, it keeps its ending: `m.h5.onnx`. This adds to `taken`."""
    sources = [PurePath(*map(_in_utf8, source.parts)) for source in sources]
    short = [f"{(source.parent / re.sub(_ENDINGS, '', source.name)).as_posix()}.onnx" for source in sources]
    claims = Counter([*map(claim_of, short), *taken])
    taken |= {claim for claim, count in claims.items() if count == 1}
    names = []
    for source, name in zip(sources, short, strict=True):
        if claims[claim_of(name)] > 1:
            name, number = f"{source.as_posix()}.onnx", 1
            while claim_of(name) in taken:
                number += 1
                name = f"{source.as_posix()}.{number}.onnx"
            taken.add(claim_of(name))
        names.append(name)
    return names


def _in_utf8(name: str) -> str:
    """Read a name that is not UTF-8 as an old Windows name, since ONNX's libraries accept only UTF-8 paths."""
    return os.fsencode(name).decode("cp1252", "replace") if files.NOT_UTF8.search(name) else name


def claim_of(output: str) -> str:
    """A key that is equal for outputs that would overwrite each other, even on a disk that ignores letter case."""
    return re.sub(r"(\.unverified)*\.onnx$", "", unicodedata.normalize("NFC", output).casefold())
