# The public names. `lazy_loader` reads this file, and so do type checkers.
from ._utils.errors import DataWarning as DataWarning
from ._utils.errors import UserError as UserError
from .comparison.comparing import compare_runs as compare_runs
from .comparison.leaderboard import leaderboard_entry as leaderboard_entry
from .data.dataset import Dataset as Dataset
from .data.loading import load_dataset as load_dataset
from .data.worlds.planted import PlantedGraph as PlantedGraph
from .data.worlds.planted import plant_rules as plant_rules
from .evaluation.policies import evaluate_policy as evaluate_policy
from .evaluation.tool_users import evaluate_tool_user as evaluate_tool_user
from .forecasts.forecast import Forecast as Forecast
from .forecasts.forecast import TimeForecast as TimeForecast
from .forecasts.untrained import Untrained as Untrained
from .forecasts.untrained import without_training as without_training
from .interfaces.config import Config as Config
from .interfaces.forecaster import Forecaster as Forecaster
from .interfaces.forecaster import Names as Names
from .outlooks.outlook import Brief as Brief
from .outlooks.outlook import Changes as Changes
from .outlooks.outlook import Event as Event
from .outlooks.outlook import Outlook as Outlook
from .outlooks.totals.results import Estimate as Estimate
from .outlooks.totals.results import Total as Total
from .outlooks.totals.results import Totals as Totals
from .runs.run import Run as Run
from .runs.run import load_run as load_run
from .runs.transcripts import write_transcripts as write_transcripts
from .runs.updating import update_run as update_run
from .training.contract import ContractError as ContractError
from .training.contract import check_forecaster as check_forecaster
from .training.fit import fit as fit
from .training.pretraining import pretrain_weights as pretrain_weights
from .training.tuning import tune_settings as tune_settings

__version__: str
