from . import fitting as fitting
from . import signals as signals
from .decisions import decision as decision
from .overviews import overview as overview
from .overviews import session as session
from .overviews import trial as trial
from .style import save_figure as save_figure
from .tree import search_tree as search_tree
