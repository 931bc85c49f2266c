"""The model file: safetensors arrays, and a JSON description."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from pyro_icebreaker.errors import IcebreakerError
from pyro_icebreaker.files.write import atomic_output
from pyro_icebreaker.posterior.description import Code, Stored, assemble, describe
from pyro_icebreaker.posterior.fitted import Fitted
from pyro_icebreaker.posterior.old_formats import from_format_1, from_format_2

__all__ = ["Code", "dumps", "loads", "read", "write"]

FORMAT = "pyro_icebreaker model"
# Weights are stored in units of their prior, whose spreads the file keeps. Changing any other
# constant of the decoders, the guides or the noise needs a new version with a migration.
VERSION = 3


def write(path: str | os.PathLike[str], fitted: Fitted) -> None:
    data = dumps(fitted)
    with atomic_output(path, replace_model=True) as temporary:
        temporary.write_bytes(data)


def dumps(fitted: Fitted) -> bytes:
    if fitted.old_file is not None:
        return fitted.old_file
    description, arrays = describe(fitted)
    # A header's size is limited, and the row ids are not, so the description is an array too.
    arrays["description"] = np.frombuffer(json.dumps(description, default=str).encode(), np.uint8)
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return save(arrays, {"format": FORMAT, "version": str(VERSION), "sha256": _digest("", arrays)})


def read(path: str | os.PathLike[str], code: Code, device: str) -> Fitted:
    if not os.path.isfile(path):
        raise IcebreakerError(f"{path}: there is no such model file.")
    try:
        with safe_open(path, "numpy") as file:  # A foreign file is refused before it is read.
            _check_format(file.metadata() or {}, str(path))
        return loads(Path(path).read_bytes(), str(path), code, device)
    except (SafetensorError, OSError) as error:
        raise IcebreakerError(f"{path} is not a model file, or is truncated ({error}).") from None


def loads(data: bytes, name: str, code: Code, device: str) -> Fitted:
    try:
        arrays = load(data)
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get(
            "__metadata__", {}
        )
    except (SafetensorError, TypeError, KeyError) as error:
        raise IcebreakerError(f"{name} is not a model file, or is truncated ({error}).") from None
    _check_format(header, name)
    if header.get("sha256") != _digest(header.get("model", ""), arrays):
        raise IcebreakerError(f"{name} is damaged: its checksum does not match its contents.")
    try:
        if header["version"] == "1":
            description, arrays = from_format_1(json.loads(header["model"]), arrays)
        else:
            description = json.loads(arrays["description"].tobytes())
        stored = Stored(description, arrays, code, device)
        if "stages" in description:
            return replace(from_format_2(stored), old_file=data)
        return assemble(stored)
    except IcebreakerError as error:
        raise IcebreakerError(f"{name}: {error}") from None
    except (KeyError, IndexError, TypeError, ValueError, AssertionError) as error:
        raise IcebreakerError(f"{name} is damaged ({error!r}).") from None


def _check_format(header: dict[str, str], name: str) -> None:
    if header.get("format") != FORMAT:
        raise IcebreakerError(f"{name} is a safetensors file, but not a {FORMAT}.")
    if header.get("version") not in [str(version + 1) for version in range(VERSION)]:
        raise IcebreakerError(
            f"{name} has model format {header.get('version')}, and this release reads formats up "
            f"to {VERSION}. Upgrade pyro_icebreaker."
        )


def _digest(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
