from .checkup import check as check
from .config import NodeSettings as NodeSettings
from .control import discard as discard
from .control import list_jobs as list_jobs
from .control import release as release
from .service import Node as Node
