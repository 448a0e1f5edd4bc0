"""Plan a sweep, buy runs, fit scaling laws and choose the model for the big run."""

from typing import TYPE_CHECKING

from scaling.plugins import lazy_exports

if TYPE_CHECKING:
    from scaling.errors import ScalingError as ScalingError
    from scaling.model.comparing import compare as compare
    from scaling.model.fitting import fit as fit
    from scaling.model.grouped import fit_by as fit_by
    from scaling.report.write import write_report as write_report
    from scaling.runs.load import load_runs as load_runs
    from scaling.runs.record import Config as Config
    from scaling.runs.record import Run as Run
    from scaling.runs.record import Status as Status
    from scaling.runs.table import Runs as Runs
    from scaling.services.base import Terms as Terms
    from scaling.services.open import open_service as open_service
    from scaling.services.trainer import FunctionTrainer as FunctionTrainer
    from scaling.space import Choices as Choices
    from scaling.space import Range as Range
    from scaling.space import Space as Space
    from scaling.strategies.base import Proposal as Proposal
    from scaling.strategies.base import Recommendation as Recommendation
    from scaling.strategies.base import State as State
    from scaling.strategies.registry import load_strategy as load_strategy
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
    "Proposal": "strategies.base",
    "Range": "space",
    "Recommendation": "strategies.base",
    "Result": "study.result",
    "Run": "runs.record",
    "Runs": "runs.table",
    "ScalingError": "errors",
    "Space": "space",
    "State": "strategies.base",
    "Status": "runs.record",
    "Study": "study.loop",
    "Terms": "services.base",
    "compare": "model.comparing",
    "fit": "model.fitting",
    "fit_by": "model.grouped",
    "load_runs": "runs.load",
    "load_strategy": "strategies.registry",
    "open_service": "services.open",
    "predict": "study.advice",
    "read_study": "study.ledger",
    "run": "study.job",
    "submit": "study.submission",
    "suggest": "study.advice",
    "write_report": "report.write",
}
__all__ = list(_HOMES)
__getattr__ = lazy_exports(__name__, _HOMES)
