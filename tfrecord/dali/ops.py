"""`nvidia.dali.ops`, with the class form of `tfrecord.dali.reader` in place of its TFRecord reader."""

from tfrecord.dali.translation import Namespace, TFRecord

readers = Namespace("nvidia.dali.ops.readers", TFRecord=TFRecord)
__getattr__ = Namespace("nvidia.dali.ops", TFRecordReader=TFRecord).__getattr__
