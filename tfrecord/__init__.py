"""Index, validate and decode TFRecord files, with both CRCs checked on every read.

The names in `__all__`, and those in `tfrecord.dali.__all__`, are the public interface. Each is imported on
first use, so that `import tfrecord` loads nothing heavy.
"""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` for this would triple the import time
if TYPE_CHECKING:
    from tfrecord import dali as dali
    from tfrecord.dataset import Dataset as Dataset
    from tfrecord.dataset import Location as Location
    from tfrecord.errors import Damage as Damage
    from tfrecord.errors import DamageError as DamageError
    from tfrecord.errors import FeatureError as FeatureError
    from tfrecord.errors import TFRecordError as TFRecordError
    from tfrecord.features import Bytes as Bytes
    from tfrecord.features import BytesList as BytesList
    from tfrecord.features import Fixed as Fixed
    from tfrecord.features import Mask as Mask
    from tfrecord.features import Payload as Payload
    from tfrecord.features import Raw as Raw
    from tfrecord.features import RecordId as RecordId
    from tfrecord.features import Sequence as Sequence
    from tfrecord.features import Stack as Stack
    from tfrecord.features import VarLen as VarLen
    from tfrecord.index.public import Index as Index
    from tfrecord.index.public import build_index as build_index
    from tfrecord.inspection import infer_features as infer_features
    from tfrecord.loader import Loader as Loader
    from tfrecord.ragged import Ragged as Ragged
    from tfrecord.validation import Report as Report
    from tfrecord.validation import validate as validate
    from tfrecord.writer import Writer as Writer

__version__ = "0.1.0"

_HOMES = {
    name: module
    for module, names in {
        "dataset": "Dataset Location",
        "errors": "Damage DamageError FeatureError TFRecordError",
        "features": "Bytes BytesList Fixed Mask Payload Raw RecordId Sequence Stack VarLen",
        "index.public": "Index build_index",
        "inspection": "infer_features",
        "loader": "Loader",
        "ragged": "Ragged",
        "validation": "Report validate",
        "writer": "Writer",
    }.items()
    for name in names.split()
}
__all__ = sorted(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "dali":
            return import_module("tfrecord.dali")
        if name not in _HOMES:
            raise AttributeError(f"module 'tfrecord' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"tfrecord.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
