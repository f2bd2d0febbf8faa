"""The `synthct` command."""

import gc
import io
import sys
from collections.abc import Sequence

import cyclopts

from synthct.cli.output import show_error
from synthct.core.errors import InputError, SynthctError
from synthct.core.version import __version__

app = cyclopts.App(
    name="synthct",
    help="Synthetic CT for radiotherapy, from MR or cone-beam CT. Research software.",
    version=__version__,
    default_parameter=cyclopts.Parameter(negative=()),
    help_format="plaintext",
    result_action="return_int_as_exit_code_else_zero",
    exit_on_error=False,
    suppress_keyboard_interrupt=False,
)
app.command("synthct.cli.demo:demo", name="demo")
app.command("synthct.cli.inspect:inspect", name="inspect")
app.command("synthct.cli.convert:convert", name="convert")
app.command("synthct.cli.prepare:prepare", name="prepare")
app.command("synthct.cli.train:train", name="train")
app.command("synthct.cli.predict:predict", name="predict")
app.command("synthct.cli.evaluate:evaluate", name="evaluate")
app.command("synthct.cli.serve:serve", name="serve")
dose = cyclopts.App(name="dose", help="Calculate, compare and check dose.")
app.command(dose)
dose.command("synthct.cli.dose_calculate:calculate", name="calculate")
dose.command("synthct.cli.dose_check:check", name="check")
dose.command("synthct.cli.dose_compare:compare", name="compare")
challenge = cyclopts.App(name="challenge", help="Enter the SynthRAD challenge.")
app.command(challenge)
challenge.command("synthct.cli.challenge:zip", name="zip")
challenge.command("synthct.cli.challenge:container", name="container")


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    try:
        return int(app(arguments))
    except cyclopts.CycloptsError:
        return InputError.exit_status
    except SynthctError as error:
        show_error(str(error))
        return error.exit_status
    except OSError as error:
        show_error(f"{error}. Check the path, your rights and the free space.")
    except KeyboardInterrupt:
        show_error("Stopped.")
    except MemoryError:
        show_error("Out of memory. Close other programs, or crop the image.")
    return 1


def main() -> None:
    """Run the command on this process's command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A log file may not hold every name.
    status = run(sys.argv[1:])
    gc.freeze()  # Collecting numba's or torch's objects at exit would take a fifth of a second.
    sys.exit(status)
