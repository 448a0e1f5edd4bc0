"""Plan a sweep, buy runs, fit scaling laws and choose the model for the big run."""

from typing import TYPE_CHECKING

from scaling.plugins import lazy_exports

if TYPE_CHECKING:
    from scaling.errors import ScalingError as ScalingError
    from scaling.laws.law import Law as Law
    from scaling.laws.law import Prior as Prior
    from scaling.model.comparing import compare as compare
    from scaling.model.fitting import fit as fit
    from scaling.model.grouped import fit_by as fit_by
    from scaling.report.write import write_report as write_report
    from scaling.runs.export import write_configs as write_configs
    from scaling.runs.load import load_progress as load_progress
    from scaling.runs.load import load_runs as load_runs
    from scaling.runs.record import Config as Config
    from scaling.runs.record import Run as Run
    from scaling.runs.record import Status as Status
    from scaling.runs.table import Runs as Runs
    from scaling.services.base import Service as Service
    from scaling.services.base import Terms as Terms
    from scaling.services.open import open_service as open_service
    from scaling.services.remote import open_url as open_url
    from scaling.services.trainer import FunctionTrainer as FunctionTrainer
    from scaling.space import Choices as Choices
    from scaling.space import Range as Range
    from scaling.space import Space as Space
    from scaling.strategies.base import Proposal as Proposal
    from scaling.strategies.base import Recommendation as Recommendation
    from scaling.strategies.base import State as State
    from scaling.strategies.costs import learn_costs as learn_costs
    from scaling.strategies.registry import load_strategy as load_strategy
    from scaling.strategies.sweeps import Sweep as Sweep
    from scaling.strategies.timing import timing_round as timing_round
    from scaling.study.advice import predict as predict
    from scaling.study.advice import suggest as suggest
    from scaling.study.job import run as run
    from scaling.study.ledger import read_study as read_study
    from scaling.study.loop import Study as Study
    from scaling.study.result import Result as Result
    from scaling.study.submission import submit as submit

_HOMES = {
    "Choices": "space",
    "Config": "runs.record",
    "FunctionTrainer": "services.trainer",
    "Law": "laws.law",
    "Prior": "laws.law",
    "Proposal": "strategies.base",
    "Range": "space",
    "Recommendation": "strategies.base",
    "Result": "study.result",
    "Run": "runs.record",
    "Runs": "runs.table",
    "ScalingError": "errors",
    "Service": "services.base",
    "Space": "space",
    "State": "strategies.base",
    "Status": "runs.record",
    "Study": "study.loop",
    "Sweep": "strategies.sweeps",
    "Terms": "services.base",
    "compare": "model.comparing",
    "fit": "model.fitting",
    "fit_by": "model.grouped",
    "learn_costs": "strategies.costs",
    "load_progress": "runs.load",
    "load_runs": "runs.load",
    "load_strategy": "strategies.registry",
    "open_service": "services.open",
    "open_url": "services.remote",
    "predict": "study.advice",
    "read_study": "study.ledger",
    "run": "study.job",
    "submit": "study.submission",
    "suggest": "study.advice",
    "timing_round": "strategies.timing",
    "write_configs": "runs.export",
    "write_report": "report.write",
}
__all__ = list(_HOMES)
__getattr__ = lazy_exports(__name__, _HOMES)
