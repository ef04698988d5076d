"""Index, validate and decode TFRecord files, with both CRCs checked on every read.

The names in `__all__`, here and in `tfrecord.dali`, `tfrecord.tfds` and `tfrecord.torch`, are the public
interface. Each is imported on first use, so that `import tfrecord` loads nothing heavy.
"""

from importlib import import_module

from tfrecord import compat

TYPE_CHECKING = False  # importing `typing` for this would triple the import time
if TYPE_CHECKING:
    from tfrecord import dali as dali
    from tfrecord import tfds as tfds
    from tfrecord import torch as torch
    from tfrecord.base.messages import TFRecordWarning as TFRecordWarning
    from tfrecord.copying import copy as copy
    from tfrecord.dataset import Dataset as Dataset
    from tfrecord.dataset import Location as Location
    from tfrecord.dataset import mix as mix
    from tfrecord.errors import Damage as Damage
    from tfrecord.errors import DamageError as DamageError
    from tfrecord.errors import FeatureError as FeatureError
    from tfrecord.errors import TFRecordError as TFRecordError
    from tfrecord.indexing import Index as Index
    from tfrecord.indexing import build_index as build_index
    from tfrecord.inference import infer_features as infer_features
    from tfrecord.loader import Loader as Loader
    from tfrecord.overview import Inspection as Inspection
    from tfrecord.overview import inspect as inspect
    from tfrecord.schema.nested import BytesList as BytesList
    from tfrecord.schema.nested import List as List
    from tfrecord.schema.nested import Sequence as Sequence
    from tfrecord.schema.nested import Stack as Stack
    from tfrecord.schema.numbers import Fixed as Fixed
    from tfrecord.schema.numbers import Length as Length
    from tfrecord.schema.numbers import VarLen as VarLen
    from tfrecord.schema.ragged import Ragged as Ragged
    from tfrecord.schema.rows import Mask as Mask
    from tfrecord.schema.rows import Payload as Payload
    from tfrecord.schema.rows import RecordId as RecordId
    from tfrecord.schema.strings import Bytes as Bytes
    from tfrecord.schema.strings import Hash as Hash
    from tfrecord.schema.strings import Lookup as Lookup
    from tfrecord.schema.strings import Text as Text
    from tfrecord.schema.tensor import Raw as Raw
    from tfrecord.schema.tensor import Tensor as Tensor
    from tfrecord.survey import Report as Report
    from tfrecord.validation import validate as validate
    from tfrecord.writer import Writer as Writer

__version__ = "0.2.0"

_HOMES = {
    name: module
    for module, names in {
        "base.messages": "TFRecordWarning",
        "copying": "copy",
        "dataset": "Dataset Location mix",
        "errors": "Damage DamageError FeatureError TFRecordError",
        "indexing": "Index build_index",
        "inference": "infer_features",
        "loader": "Loader",
        "overview": "Inspection inspect",
        "schema.nested": "BytesList List Sequence Stack",
        "schema.numbers": "Fixed Length VarLen",
        "schema.ragged": "Ragged",
        "schema.rows": "Mask Payload RecordId",
        "schema.strings": "Bytes Hash Lookup Text",
        "schema.tensor": "Raw Tensor",
        "survey": "Report",
        "validation": "validate",
        "writer": "Writer",
    }.items()
    for name in names.split()
}
__all__ = sorted(_HOMES)

compat.install()


def _import_native() -> object:
    try:
        return import_module("tfrecord._native")
    except ModuleNotFoundError:
        raise ImportError(
            f"Python has found tfrecord in {__path__[0]}, which has no compiled part for this Python. "
            "If that is a checkout, it hides the installed package: start Python in another folder, "
            "or install with `pip install -e .`"
        ) from None


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("dali", "tfds", "torch", "writer"):
            return import_module(f"tfrecord.{name}")
        if name == "_native":
            return _import_native()
        if name not in _HOMES:
            return compat.attribute(__name__, name)
        value = globals()[name] = getattr(import_module(f"tfrecord.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
