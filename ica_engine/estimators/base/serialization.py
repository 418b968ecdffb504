"""The saved-model format: an NPZ file of plain arrays, and a JSON header that refers to them.

docs/saved-models.md describes it. Every later release must open what this one writes.
"""

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from sklearn.base import BaseEstimator

from ..._files import open_atomic
from ...backends.arrays import Array, to_host
from ...backends.memory import check_available_memory

FORMAT = "ica-engine model"
FORMAT_VERSION = 1
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class Restarts(NamedTuple):
    """One entry for each restart."""

    components: Array
    score: Array
    n_iter: Array
    converged: Array


class UnsavedCallable:
    """The placeholder for a callable parameter. Saving code would mean running it on load."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"UnsavedCallable({self.name!r})"

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ValueError(
            f"The function {self.name} was not saved with this model. Pass it to set_params."
        )


class SavedModel(NamedTuple):
    estimator: str
    parameters: dict[str, Any]
    fitted: dict[str, Any]


def write_model(
    path: str | os.PathLike[str], estimator: str, parameters: dict[str, Any], fitted: dict[str, Any]
) -> None:
    arrays: dict[str, Any] = {}
    header = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "estimator": estimator,
        "parameters": {key: _encode_value(value, key, arrays) for key, value in parameters.items()},
        "fitted": {key: _encode_value(value, key, arrays) for key, value in fitted.items()},
    }
    with open_atomic(path) as file:
        np.savez(file, header=json.dumps(header), **arrays)


def _encode_value(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """JSON for a value: a scalar or a list, or else an object whose one key names its kind."""

    def encode_fields(mapping: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _encode_value(item, f"{name}.{key}", arrays) for key, item in mapping.items()}

    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Restarts):
        return {"restarts": encode_fields(value._asdict())}
    if isinstance(value, Mapping):
        return {"dict": encode_fields(value)}
    if isinstance(value, list | tuple):
        return [_encode_value(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
    if isinstance(value, np.random.RandomState):
        return {"random_state": encode_fields(value.get_state(legacy=False))}
    if isinstance(value, np.random.Generator):
        return {"generator": encode_fields(value.bit_generator.state)}
    if isinstance(value, UnsavedCallable):
        return {"callable": value.name}
    if isinstance(value, BaseEstimator) and type(value).__module__.startswith("ica_engine."):
        unfitted = {"class": type(value).__name__, "parameters": value.get_params(deep=False)}
        return {"estimator": encode_fields(unfitted)}
    if callable(value) or hasattr(value, "fit"):
        return {"callable": getattr(value, "__qualname__", type(value).__qualname__)}
    array = to_host(value)
    if array.dtype != object:
        arrays[name] = array
        return {"array": name}
    if array.ndim == 1 and all(isinstance(item, str) for item in array):
        return {"names": array.tolist()}
    raise TypeError(f"Cannot save {name}: a {type(value).__name__} is not plain data.")


def read_model(path: str | os.PathLike[str]) -> SavedModel:
    # NpzFile, unlike numpy.load, takes nothing but an archive.
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                zip_file = zipfile.ZipFile(file)
                n_bytes = sum(entry.file_size for entry in zip_file.infolist())
                check_available_memory(n_bytes, f"Opening {path}", "Open it on a larger machine.")
                if corrupted := zip_file.testzip():
                    raise ValueError(f"wrong checksum of {corrupted}")
                header = json.loads(str(archive["header"]))
                if header["format"] != FORMAT:
                    raise KeyError("format")
                if (version := header["format_version"]) <= FORMAT_VERSION:
                    parameters, fitted = (
                        {
                            key: _decode_value(value, archive)
                            for key, value in header[section].items()
                        }
                        for section in ("parameters", "fitted")
                    )
                    return SavedModel(str(header["estimator"]), parameters, fitted)
        except MemoryError:
            raise
        except Exception as error:
            raise ValueError(
                f"{path} is not an ica-engine model, or it is damaged or truncated ({error})."
            ) from error
    raise ValueError(
        f"{path} is in model format {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade ica-engine to open this newer file."
    )


def _decode_value(value: Any, archive: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_decode_value(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return archive[content]
    if kind == "names":
        return np.array(content, dtype=object)
    if kind == "callable":
        return UnsavedCallable(content)
    fields = {key: _decode_value(item, archive) for key, item in content.items()}
    if kind == "dict":
        return fields
    if kind == "estimator":
        return SavedModel(str(fields["class"]), dict(fields["parameters"]), {})
    if kind == "restarts":
        return Restarts(**fields)
    bit_generator = {name: getattr(np.random, name) for name in _BIT_GENERATORS}[
        fields["bit_generator"]
    ]()
    if kind == "generator":
        bit_generator.state = fields
        return np.random.Generator(bit_generator)
    if kind != "random_state":
        raise KeyError(kind)
    legacy = np.random.RandomState(bit_generator)
    legacy.set_state(fields)
    return legacy
