from . import dro as dro
from . import engine as engine
from .dro.estimator.cgdro import CGDRO as CGDRO
from .frontend.coverage import coverage as coverage
from .frontend.warnings import ConvergenceWarning as ConvergenceWarning
from .frontend.warnings import DataWarning as DataWarning
