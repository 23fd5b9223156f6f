from . import fitting as fitting
from . import plots as plots
from . import signals as signals
from . import tasks as tasks
from .errors import InputError as InputError
from .fitting.estimation import fit as fit
from .model import MISSING as MISSING
from .model import Given as Given
from .model import Link as Link
from .model import Model as Model
from .model import Parameters as Parameters
from .model import Task as Task
from .model import TreeSearch as TreeSearch
from .model import World as World
from .run.agent import Agent as Agent
from .run.decision import Decision as Decision
from .run.gym import play as play
from .run.simulation import replay as replay
from .run.simulation import rerun as rerun
from .run.simulation import simulate as simulate
from .traces.divergence import count_divergence as count_divergence
from .traces.reduction import reduce_counts as reduce_counts
from .traces.settings import task_of as task_of
from .traces.storage import load as load
from .traces.storage import save as save
from .traces.table import behaviour_table as behaviour_table

__version__: str
