"""The `ica-engine` command. Subcommands are discovered in the `commands` package."""

import argparse
import gc
import io
import os
import pkgutil
import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import NoReturn

from .. import __version__
from . import commands
from ._imports import import_without_stats

_FILTERING_COMMANDS = ("bearing", "clean", "study")  # those that always use scipy.signal


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _print_diagnostic("error", f"{message}. See {self.prog} --help.")
        self.exit(2)


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ica-engine", description="Independent component analysis.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for _, name, _ in pkgutil.iter_modules(commands.__path__):
        command = import_module(f".{name}", commands.__name__)
        description = command.__doc__ or ""
        summary = description.partition("\n")[0]
        subparser = subparsers.add_parser(name, help=summary, description=description)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def _format_flag(parameter: str, value: object) -> str:
    """Return the option that sets a parameter of `io.read` or `io.write`; `...` is any value."""
    flag = "--out" if parameter == "path" else f"--{parameter}"
    return flag if value is ... else f"{flag} {shlex.quote(str(value))}"


def _format_error(error: ValueError, options: argparse.Namespace) -> str:
    """Return the message. Its advice names a flag, or is omitted if the command lacks the flag."""
    from ..io._errors import ParameterError  # `io` imports NumPy, which --help must not

    if not isinstance(error, ParameterError):
        return str(error)
    problem, _, parameter, *_ = error.args
    has_flag = hasattr(options, "out" if parameter == "path" else parameter)
    return error.format_message(_format_flag) if has_flag else str(problem)


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into SystemExit, so that temporary files are removed."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    signals = [s for s in signal.Signals if is_main_thread and s.name in ("SIGTERM", "SIGHUP")]
    signals = [s for s in signals if signal.getsignal(s) == signal.SIG_DFL]  # not under nohup
    received: list[int] = []

    def raise_exit(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second signal must not interrupt the cleanup
            raise SystemExit

    for number in signals:
        signal.signal(number, raise_exit)
    try:
        yield
    finally:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        if received:  # also if a library has converted SystemExit to another exception
            _print_diagnostic("error", f"Terminated by {signal.Signals(received[0]).name}.")
            raise SystemExit(128 + received[0])


def _print_diagnostic(level: str, message: object) -> None:
    print(f"ica-engine: {level}:", *str(message).split(), file=sys.stderr)


def _prepare_process(command: str) -> None:
    """Import scikit-learn, with process-wide changes that shorten the imports of every command.

    The garbage collector would traverse its objects repeatedly, and again at exit. It would also
    import pandas if that is installed, which no command uses. MNE would import Numba to compute
    the sample times; our kernels are compiled in a child process.
    """
    gc.disable()
    for name in "numba", "pandas":
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    try:
        import_without_stats("sklearn.base")
        if command in _FILTERING_COMMANDS:
            import_without_stats("scipy.signal")
    finally:
        if sys.modules["pandas"] is None:
            del sys.modules["pandas"]
        gc.freeze()
        gc.set_threshold(50_000)  # later imports allocate many objects too
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = _build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # channel names may not be encodable
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        if arguments is None:  # run as a program, so global changes affect no caller
            _prepare_process(options.command)
        with _exit_on_termination(), warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _print_diagnostic("warning", message)
            return int(options.run(options))
    except BrokenPipeError:  # as with `| head`. Redirect stdout, or the flush at exit fails too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except ValueError as error:
        _print_diagnostic("error", _format_error(error, options))
        return 1
    except (ImportError, MemoryError, OSError, RuntimeError, TypeError) as error:
        _print_diagnostic("error", str(error) or type(error).__name__)
        return 1
    except KeyboardInterrupt:
        return 130
