"""`nvidia.dali.fn`, with `tfrecord.dali.reader` in place of its TFRecord reader."""

from tfrecord.dali.translation import Namespace, reader

readers = Namespace("nvidia.dali.fn.readers", tfrecord=reader)
__getattr__ = Namespace("nvidia.dali.fn", tfrecord_reader=reader).__getattr__
