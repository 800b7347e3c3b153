# The public names. `lazy_loader` reads this file, and so do type checkers.
from .answering.forecast import Forecast as Forecast
from .answering.outlook import Brief as Brief
from .answering.outlook import Event as Event
from .answering.outlook import Outlook as Outlook
from .answering.when import TimeForecast as TimeForecast
from .checks.contract import ContractError as ContractError
from .checks.contract import check_forecaster as check_forecaster
from .comparison.comparing import compare_runs as compare_runs
from .core.errors import DataWarning as DataWarning
from .core.errors import UserError as UserError
from .data.dataset import Dataset as Dataset
from .data.loading import load_dataset as load_dataset
from .evaluation.policies import evaluate_policy as evaluate_policy
from .fitting.fit import fit as fit
from .fitting.pretraining import pretrain_weights as pretrain_weights
from .fitting.untrained import Untrained as Untrained
from .fitting.untrained import without_training as without_training
from .interfaces.config import Config as Config
from .interfaces.forecaster import Forecaster as Forecaster
from .interfaces.forecaster import Names as Names
from .runs.opening import load_run as load_run
from .runs.run import Run as Run
from .tuning.search import tune_settings as tune_settings

__version__: str
