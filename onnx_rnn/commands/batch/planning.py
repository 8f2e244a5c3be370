"""Turn a folder into jobs whose outputs mirror its tree."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePath

from onnx_rnn.commands.batch.jobs import Job, Settings
from onnx_rnn.commands.batch.outcomes import Outcome
from onnx_rnn.core import files
from onnx_rnn.core.notes import Note
from onnx_rnn.from_tensorflow.files.finding import Found, find_models

_ENDINGS = r"(?i)(?<=.)(\.(h5|hdf5|keras|json|pb|pbtxt|meta|index|ckpt|zip|tar|tgz|gz|bz2|xz))+$"


def plan_folder(root: Path, folder: Path, settings: Settings) -> tuple[list[Job], list[Outcome]]:
    """The jobs, and an "ignored" outcome for each file that looks like a model but is not converted."""

    def relative(path: Path) -> PurePath:
        return path.relative_to(root) if path != root else PurePath(root.name or "model")

    entries = list(find_models(root, left_out=[folder]))
    models = [entry for entry in entries if isinstance(entry, Found)]
    names = [relative(found.named_after) for found in models]
    jobs = []
    for found, name, output in zip(models, names, _outputs_of(models, names), strict=True):
        job = Job(name.as_posix(), found.source, folder, output, settings, root)
        if found.weights:
            paired = replace(settings, options=replace(settings.options, weights=found.weights))
            job = replace(job, settings=paired, notes=(Note("assumption", found.pairing),))
        jobs.append(job)
    others = (entry for entry in entries if not isinstance(entry, Found))
    return jobs, [Outcome(relative(entry.path).as_posix(), "ignored", entry.reason) for entry in others]


def _outputs_of(models: list[Found], names: list[PurePath]) -> list[str]:
    """A TensorFlow.js export never changes the name of another model's output."""
    plain = iter(output_names([name for found, name in zip(models, names, strict=True) if not found.is_tfjs]))
    return [own if found.is_tfjs else next(plain) for found, own in zip(models, output_names(names), strict=True)]


def output_names(sources: list[PurePath]) -> list[str]:
    """`a/m.h5` gives `a/m.onnx`. Where two would clash, both keep their endings: `m.h5.onnx` and `m.pb.onnx`."""
    sources = [PurePath(*map(_in_utf8, source.parts)) for source in sources]
    short = [f"{(source.parent / re.sub(_ENDINGS, '', source.name)).as_posix()}.onnx" for source in sources]
    claims = Counter(map(claim_of, short))
    names, taken = [], {claim for claim, count in claims.items() if count == 1}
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
