"""The `tfrecord` command: arguments and printing. The public modules do the work."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence

from tfrecord.base.messages import TFRecordWarning, describe_error
from tfrecord.cli.arguments import parser
from tfrecord.cli.console import DAMAGED, FAILED, Console
from tfrecord.errors import DamageError, TFRecordError


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    from tfrecord.cli import commands  # late, so that --help is quick

    console = Console(getattr(options, "json", False))
    with warnings.catch_warnings():
        warnings.simplefilter("always", TFRecordWarning)
        # Pillow warns of images that it can read all the same, and names no record.
        warnings.filterwarnings("ignore", module="PIL")
        warnings.showwarning = lambda message, *_, **__: console.alert("warning", str(message))
        try:
            getattr(commands, options.command)(options, console)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails
            return 128 + 13
        except KeyboardInterrupt:
            os._exit(128 + 2)  # without waiting for a thread that is stuck on storage
        except (OSError, ValueError, ImportError, TFRecordError) as error:
            status = max(console.status, DAMAGED if isinstance(error, DamageError) else FAILED)
            console.alert("error", describe_error(error))
            return status
    return console.status
