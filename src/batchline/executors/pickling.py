"""Pickles that go between a program and its own workers. Arrays travel beside them, uncopied."""

from __future__ import annotations

import functools
import io
import marshal
import pickle
import secrets
import sys
import traceback
import weakref
from collections.abc import Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
import numpy as np

from batchline.executors import memmaps
from batchline.executors.base import Untransferable, WorkerTraceback
from batchline.ops.generators import held_by
from batchline.task import Job, Result

Parts = Sequence[Any]  # buffers: a pickle, and then the memory of arrays in it
BESIDE_FROM = 16 << 10  # bytes; in a reply, a smaller array is sooner copied than looked after

# What scripts set at their top for their datasets' sake. A worker does not run the script.
_SETTINGS = [("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"), ("PIL.Image", "MAX_IMAGE_PIXELS")]

# A class that came back by value would have its methods replaced by the worker's copies.
_sent_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_received_classes: dict[type, int] = {}


def dump_job(job: Job) -> Parts:
    settings = [(m, n, getattr(sys.modules[m], n)) for m, n in _SETTINGS if m in sys.modules]
    pickler = _JobPickler()
    try:
        return pickler.parts((job, settings, pickler.classes))  # `classes` fills on the way
    except Exception as error:
        raise Untransferable("the dataset cannot be pickled", error) from error
    finally:
        for module in pickler.registered:
            with suppress(ValueError):
                cloudpickle.unregister_pickle_by_value(module)


def load_job(parts: Parts) -> Job:
    try:
        job, settings, classes = load(parts)
    except Exception as error:
        raise Untransferable("the dataset cannot be unpickled in a worker", error) from error
    for module, name, value in settings:
        __import__(module)
        setattr(sys.modules[module], name, value)
    for generator in held_by(job):  # or the copy in every worker would make the same draws
        next(generator.seeding(np.array([secrets.randbits(64)], np.uint64)))
    _received_classes.update({kind: key for key, kind in classes.items()})
    return job


def dump_reply(reply: Any) -> Parts:
    """Pickle a value or an exception, or else the exception that says why that is impossible."""
    try:
        return _ReplyPickler().parts(reply)
    except Exception as error:
        return _ReplyPickler().parts(Untransferable("a batch cannot be pickled", error))


def load_reply(parts: Parts) -> Any:
    try:
        return load(parts)
    except Exception as error:
        raise Untransferable("a batch cannot be unpickled", error) from error


def load(parts: Parts) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def _is_kept_inside(below: int, beside: list[Any], buffer: pickle.PickleBuffer) -> bool:
    if buffer.raw().nbytes < below:
        return True
    beside.append(buffer)
    return False


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    beside_from: int  # bytes

    def __init__(self) -> None:
        self._file = io.BytesIO()
        self._buffers: list[pickle.PickleBuffer] = []
        is_inside = functools.partial(_is_kept_inside, self.beside_from, self._buffers)
        super().__init__(self._file, 5, is_inside)

    def parts(self, value: Any) -> Parts:
        self.dump(value)
        return [memoryview(self._file.getvalue()), *(buffer.raw() for buffer in self._buffers)]

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if type(value) is getattr(torch, "Tensor", None) and not vars(value):
            with suppress(TypeError, RuntimeError):  # NumPy cannot hold it
                return torch.from_numpy, (value.numpy(),)  # type: ignore[union-attr]
        return super().reducer_override(value)


class _JobPickler(_Pickler):
    beside_from = 0  # workers share only what lies beside, and a dataset may be many small arrays

    def __init__(self) -> None:
        super().__init__()
        self.classes: dict[int, type] = {}
        self.registered: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (np.ndarray, np.memmap) and (by_place := memmaps.reduced(value)):
            return by_place
        if isinstance(value, CodeType):  # cloudpickle would take its file out of tracebacks
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, type | FunctionType):
            self._send_unimportable_by_value(value.__module__)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.classes[id(value)] = _sent_classes[id(value)] = value
        return reduced

    def _send_unimportable_by_value(self, name: str) -> None:
        """A module that was loaded from a path, such as a config or a test, is like `__main__`."""
        module = sys.modules.get(name)
        is_source = name != "__main__" and str(getattr(module, "__file__", "")).endswith(".py")
        if (
            is_source
            and not _is_importable(name.partition(".")[0], tuple(sys.path))
            and name not in cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)


@functools.lru_cache(maxsize=1024)
def _is_importable(package: str, path: tuple[str, ...]) -> bool:
    return any(finder.find_spec(package, None) for finder in sys.meta_path)


class _ReplyPickler(_Pickler):
    beside_from = BESIDE_FROM

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (np.ndarray, Result):  # there is one for every batch
            return NotImplemented
        if isinstance(value, type) and value in _received_classes:
            return _sent_class, (_received_classes[value],)
        if isinstance(value, BaseException):
            return _chained, _links(value)
        return super().reducer_override(value)


def _sent_class(key: int) -> type:
    return _sent_classes[key]


def _links(error: BaseException) -> tuple[Any, ...]:
    """Pickle drops an exception's cause and traceback. This lists the causes, and adds the text."""
    chain = [error]
    while chain[-1].__cause__ is not None and chain[-1].__cause__ not in chain:
        chain.append(chain[-1].__cause__)
    if any(link.__traceback__ for link in chain):
        chain.append(WorkerTraceback("\n" + "".join(traceback.format_exception(error)).rstrip()))
    return tuple(map(_recipe, chain))


def _recipe(error: BaseException) -> tuple[Any, ...]:
    """The best way that works to make the exception again. Many have arguments of their own."""
    kind = type(error)
    bare = (_uninitialised, (kind, error.args))
    for recipe in error.__reduce__(), (*bare, vars(error)), (_uninitialised, (kind, (str(error),))):
        with suppress(Exception):
            cloudpickle.dumps(recipe)
            if str(_chained(recipe)) == str(error):
                return tuple(recipe)
    return RuntimeError, (f"{kind.__name__}: {error}",)


def _uninitialised(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    return kind.__new__(kind, *arguments)


def _chained(*recipes: Any) -> BaseException:
    make, arguments, *state = recipes[0]
    error: BaseException = make(*arguments)
    error.__setstate__(state[0] if state else None)
    if len(recipes) > 1:
        error.__cause__ = _chained(*recipes[1:])
    return error
