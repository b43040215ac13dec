"""The trainer that RecBole-CDR's entry points find for a registered model."""

import json
import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from recbole_cdr.trainer.trainer import CrossDomainTrainer
from recbole_cdr.utils import get_model

from dataset_prep.errors import InputError
from dataset_prep.version import VERSION
from recbole_multitap.host.cdr.hosted import Hosted, host
from recbole_multitap.host.models import begin_scoring, score_all_items
from recbole_multitap.host.state import restore
from recbole_multitap.plugin.config import CheckedConfig
from recbole_multitap.plugin.loaders import HeldOutLoader, SplitDataset, TrainingLoader
from recbole_multitap.plugin.models import OwnModel
from recbole_multitap.runs.contents import Contents
from recbole_multitap.runs.folder import RunFolder
from recbole_multitap.runs.pipeline import execute
from recbole_multitap.runtime.notices import without_repeats

log = logging.getLogger("multitap")


class RunTrainer(CrossDomainTrainer):
    """Runs the phases of `train_epochs` as `multitap run` does, and gives the model the outcome.

    `saved_model_file` is a run folder.
    """

    def __init__(self, config: CheckedConfig, model: Any) -> None:
        # The base's constructor would make folders and an optimizer that nothing here uses.
        self.config, self.model = config, model
        self.train_modes, self.train_epochs = config["train_modes"], config["epoch_num"]
        self.saved_model_file: Path | None = None
        self._hosted: Hosted | None = None

    def fit(
        self,
        train_data: TrainingLoader,
        valid_data: Any = None,
        verbose: bool = True,
        saved: bool = True,
        show_progress: bool = False,
        callback_fn: Any = None,
    ) -> tuple[float, dict[str, float]]:
        """The validation score and metrics. The run draws its own batches."""
        if callback_fn or type(self.model) is not get_model(self.config["model"]):
            raise InputError(
                f"This trainer runs {self.config['model']} as it is registered, and would pass "
                "over a subclass or a callback_fn. Use CrossDomainTrainer for those."
            )
        changes: dict[str, Any] = {"show_progress": show_progress}
        with ExitStack() as stack, without_repeats(self.config.said):
            if not saved:
                changes["output_dir"] = Path(stack.enter_context(TemporaryDirectory()))
            folder = execute(self.config.settings.model_copy(update=changes))
            self.best_valid_score, self.best_valid_result = self._load(folder, train_data.dataset)
        if saved:
            self.saved_model_file = folder
            log.info("Run folder: %s", folder)
        return self.best_valid_score, self.best_valid_result

    def evaluate(
        self,
        eval_data: HeldOutLoader,
        load_best_model: bool = True,
        model_file: str | Path | None = None,
        show_progress: bool = False,
    ) -> dict[str, float]:
        if load_best_model:
            folder = model_file or self.saved_model_file
            if folder is None:
                raise InputError("Nothing was saved. Call fit, or give a run folder as model_file.")
            self._load(Path(folder), eval_data.joint)
        if (eval_data.phase == "SOURCE") != (getattr(self.model, "phase", None) == "SOURCE"):
            raise InputError(
                f"These are scored in phase {eval_data.phase}. Call the model's set_phase, "
                "and give load_best_model=False."
            )
        model = self._host(eval_data.joint)
        model.half = eval_data.dataset
        begin_scoring(model)
        return eval_data.evaluation.report(partial(score_all_items, model))

    def _host(self, dataset: SplitDataset) -> Hosted:
        if self._hosted is None:
            self._hosted = host(self.model, dataset)
        return self._hosted

    def _load(self, path: Path, dataset: SplitDataset) -> tuple[float, dict[str, float]]:
        """Give the model the run's weights, and return their validation score and metrics."""
        folder = RunFolder(path)
        record, settings = folder.open(), self.config.settings
        result = json.loads(folder.result.read_bytes())
        if record.get("release") != VERSION:
            raise InputError(f"{path} is from another release. Open it with load_run.")
        found = result["model"], result["protocol"], record["target"]["counts"], result["refit"]
        if found != (settings.model, settings.split.protocol, dataset.split.target.counts, False):
            raise InputError(f"{path} holds another model or split. Name this config's run.")
        weights = Contents(path, record).tensors("weights")
        if isinstance(self.model, OwnModel):
            restore(self.model.core, weights)
            self.model.set_phase("TARGET")
        else:
            model = self._host(dataset)
            # Some models count their phases.
            for phase in () if model.phases_taken else self.train_modes:
                model.set_phase(phase)
            restore(model, weights)
        return round(record["valid_score"], 4), result["valid"]
