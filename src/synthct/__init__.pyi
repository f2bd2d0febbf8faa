from . import dose as dose
from .core.errors import InputError as InputError
from .core.errors import SynthctError as SynthctError
from .core.grid import Grid as Grid
from .core.scan import Scan as Scan
from .core.version import __version__ as __version__
from .core.volume import Volume as Volume
from .workflows.evaluate import evaluate as evaluate
