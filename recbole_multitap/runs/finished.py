"""What a finished run can do. It needs only its own folder."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from datetime import date
from functools import wraps
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

import numpy as np
import pandas as pd
from torch import Tensor

from dataset_prep.additions import Opened, Tables, find_tables, read_history
from dataset_prep.config.split import read_moment
from dataset_prep.errors import InputError
from dataset_prep.sources.ids import normalise_ids, read_id_list
from dataset_prep.store.folder import PARTS
from recbole_multitap.data.additions import with_history
from recbole_multitap.evaluation.serving import POPULAR, Serving
from recbole_multitap.runs.contents import Contents
from recbole_multitap.runs.folder import RunFolder
from recbole_multitap.runs.format2 import Format2Contents
from recbole_multitap.runs.lists import ONE_AT_A_TIME, Lists
from recbole_multitap.runs.settings import with_reading_changes
from recbole_multitap.runs.similar import similar_items
from recbole_multitap.runs.updating import (
    UpdatedContents,
    last_time,
    read_update,
    refuse_future,
    report_limits,
)
from recbole_multitap.runtime.memory import reusing_memory

# One id, or any number of them. A `Path` names a file of ids.
Ids = str | int | float | Path | Iterable[str | int | float]
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _in_turn(method: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    @wraps(method)
    def waiting(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with ONE_AT_A_TIME:
            return method(*arguments, **options)

    return waiting


class Run:
    """A trained model with its users and items. Several threads may use one.

    Attributes:
        path: Its folder, or None for an update that was given none.
        result: The content of `result.json`.
        contents: Its split and its model.
    """

    def __init__(self, path: str | Path) -> None:
        folder = RunFolder(Path(path).expanduser().absolute())
        self.path: Path | None = folder.path
        record = folder.open()
        reader = Format2Contents if record["format_version"] == 2 else Contents
        self.contents: Contents = reader(folder.path, record)
        self.result: dict[str, Any] = json.loads(folder.result.read_bytes())

    def __repr__(self) -> str:
        result = self.result
        return f"<Run {result['model']}, {result['source']} to {result['target']}, at {self.path}>"

    @property
    def users(self) -> pd.DataFrame:
        """Every user that the run knows, by id, with the `basis` of their list."""
        return self.contents.users.iloc[1:]

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 20,
        *,
        exclude: str | Collection[str] | None = None,
        only: Literal["new", "repeats"] | None = None,
        allow: Ids | None = None,
        block: Ids | None = None,
        unknown_users: Literal["popular", "skip"] = "popular",
        history: Tables | None = None,
        reasons: bool = False,
    ) -> pd.DataFrame:
        """Each user's top items in the target.

        Args:
            users: Their ids. By default, those of `history`, or else everyone.
            k: Items a user.
            exclude: The parts of a user's own interactions to leave out, or `none`. By default
                all, unless the run keeps repeats.
            only: List only items that are `new` to the user, or only `repeats` of their own.
            allow: List only these items.
            block: Never list these items.
            unknown_users: Whether a wholly unknown user gets the most popular items or is skipped.
            history: A DataFrame or file with `user_id`, `domain`, `item_id` and optionally
                `timestamp` and `rating`. It adds to what the run knows, for this call alone.
            reasons: Add `reasons`, the user's items that did most for each score, as
                `domain:item_id` with `; ` between, or else `trending`; and `reason_title`.

        Returns:
            A table of `user_id`, `rank`, `item_id`, `score` and `title`. Its `attrs["served"]`
            counts the users by the basis of their lists.

        Example:
            `load_run("runs/demo").recommend(["1", "2"], k=5, block=["50"])`
        """
        options = {"exclude": exclude, "allow": allow, "block": block, "history": history}
        lists = self.lists(
            users, k, **options, only=only, unknown_users=unknown_users, reasons=reasons
        )
        return lists.to_frame()

    @_in_turn
    def lists(
        self,
        users: Ids | None = None,
        k: int = 20,
        *,
        history: Tables | None = None,
        **options: Any,
    ) -> Lists:
        """The same as `recommend`, not yet computed: to stream in batches or write to a file."""
        given = {name: options.pop(name, None) for name in ("allow", "block")}
        options |= {name: self.read_ids(ids, "item_id") for name, ids in given.items()}
        tables, chosen = find_tables(history, "the history"), self.read_ids(users, "user_id")
        inputs = [ids for ids in (users, *given.values(), *tables) if isinstance(ids, Path)]
        if options.get("reasons"):
            self.contents.require_current("reasons")
            self._require_history_reader("has no reasons to give")
        serving, known = self._serving, len(self.contents.users)
        if tables:
            serving, chosen = self._with_history(tables, chosen)
        return Lists(
            serving, self.result["seed"], chosen, k, **options, inputs=inputs, n_known=known
        )

    def _with_history(self, tables: Opened, users: pd.Index | None) -> tuple[Serving, pd.Index]:
        contents = self.contents
        contents.require_current("a history")
        self._require_history_reader("cannot serve a history")
        split, settings = contents.split, contents.settings
        names = [domain.name for domain in split.domains.values()]
        history = read_history(tables, names, split.target.day_first)
        # A visitor is expected to be new, so ids are joined only on request.
        matching = settings.id_matching or "exact"
        for name, found in history.items():
            refuse_future(found.interactions, tables, last_time(contents))
            history[name] = found.spelt_as(
                split.target.users, split.domain(name).items.index, matching
            )
        if users is None:
            named = pd.concat([found.interactions.user_id for found in history.values()])
            users = pd.Index(named.sort_index(kind="stable").unique(), dtype="string")
        request, having = with_history(split, users, history, settings.split.min_rating)
        return self._serving.with_histories(request, having), users

    def _require_history_reader(self, consequence: str) -> None:
        if not self.contents.model.reads_history:
            raise InputError(
                f"{self.result['model']} scores a user by id alone, so it {consequence}. "
                "MultiTAPPlus, MultiTAP, LightGCN, BPR, NGCF and our baselines do not."
            )

    @_in_turn
    def similar_items(self, items: Ids, k: int = 10) -> pd.DataFrame:
        """The candidates that the model finds most like each of some items of the target.

        Args:
            items: Their ids.
            k: Items for each.

        Returns:
            A table of `similar_to`, `rank`, `item_id`, `score` and `title`.

        Example:
            `load_run("runs/demo").similar_items("1", k=5)`
        """
        self.contents.require_current("similar items")
        return similar_items(self.contents.model, self.read_ids(items, "item_id"), k)

    @_in_turn
    def update(
        self,
        interactions: Mapping[str, Tables] | None = None,
        items: Mapping[str, Tables] | None = None,
        output_dir: str | Path | None = None,
        *,
        as_of: str | date | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> "Run":
        """A new run that knows more, with no training. This one stays as it is.

        It serves from all that this run holds, the held-out interactions too.

        Args:
            interactions: By a domain's name, a path or a DataFrame, or a list of them.
            items: The same for new, changed and discontinued items.
            output_dir: Where to write the new run. Without it, that lives in memory alone.
            as_of: Offer the items that are available then. By default, at the last event.
            overwrite: Replace another run in `output_dir`.
            **settings: Changes to how tables are read, as in `id_matching="loose"`.

        Example:
            `load_run("runs/monday").update({"games": "tuesday.csv"}, output_dir="runs/tuesday")`
        """
        contents = self.contents
        contents.require_current("an update")
        try:
            moment = None if as_of is None else read_moment(as_of).timestamp()
        except ValueError as error:
            raise InputError(f"as_of: {error}.") from None
        changed = with_reading_changes(contents.settings, settings)
        tables = {"interactions": interactions, "items": items}
        additions, files = read_update(contents, changed, tables, moment)
        with reusing_memory():
            updated = UpdatedContents(contents, additions, changed, moment)
        report_limits(updated)
        run = self.with_contents(updated)
        if output_dir is not None:
            run.path = Path(output_dir).expanduser().absolute()
            updated.save(run.path, run.result, overwrite, files)
        return run

    def with_contents(self, updated: UpdatedContents) -> "Run":
        """The run in memory that serves from `updated`."""
        run = copy(self)
        run.path, run.contents = None, updated
        run.result = self.result | {"updated": updated.summary}
        return run

    @_in_turn
    def read_ids(self, ids: Ids | None, column: str) -> pd.Index | None:
        """The distinct `ids` of a `user_id` or `item_id` `column`, spelt as in the run's data."""
        if ids is None:
            return None
        settings = self.contents.record["settings"]
        if isinstance(ids, Path):
            blocks = (settings["target_domain"][key] for key in ("columns", "item_columns"))
            ids = read_id_list(ids, column, [block[column] for block in blocks if column in block])
        known = self.contents.users if column == "user_id" else self.contents.split.target.items
        spelt = normalise_ids(ids, known.index, settings.get("id_matching"))
        return pd.Index(spelt, dtype="string").unique()

    @_in_turn
    def explain(self, user: str | int, k: int = 10) -> dict[str, Any]:
        """A `user`'s levels, personas, attention and `k` recent items by domain, and their list."""
        ids = self.read_ids([user], "user_id")
        assert ids is not None
        if ids[0] not in self.users.index:
            raise InputError(f"The run knows no user '{user}'. Give a user_id from its tables.")
        user, split = ids[0], self.contents.split
        number = self.contents.users.index.get_loc(user)
        explanation = {"user_id": user, "basis": self.users.basis[user]}
        for role, domain in split.domains.items():
            own = domain.interactions[domain.interactions["user"] == number]
            own = own[own.part.isin(PARTS)].sort_values("timestamp", kind="stable").tail(k)[::-1]
            recent = domain.items.iloc[own["item"]][["title", "category"]].reset_index()
            explanation[role] = {
                "domain": domain.name,
                **(self.contents.profile(role, str(user)) or {}),
                "recent": _records(recent.assign(part=own.part.to_numpy())),
            }
        explanation["recommendations"] = _records(self.recommend([user], k).drop(columns="user_id"))
        return explanation

    @_in_turn
    def user_vectors(self) -> pd.DataFrame:
        """A row for each user who has a vector, by id. A score is an inner product."""
        users = np.flatnonzero(self._serving.basis != POPULAR)
        vectors = self._vectors(users)[0].numpy()
        return pd.DataFrame(vectors, index=self.contents.users.index[users])

    @_in_turn
    def item_vectors(self) -> pd.DataFrame:
        """A row for each item that may be recommended, by id."""
        data = self.contents.split.dataset
        vectors = self._vectors(np.ones(1, int))[1].numpy()[data.candidates]
        return pd.DataFrame(vectors, index=data.target.items.index[data.candidates]).dropna()

    def _vectors(self, users: np.ndarray) -> tuple[Tensor, Tensor]:
        vectors = self.contents.model.vectors(self.contents.split.query(users))
        if vectors is None:
            raise InputError(
                f"{self.result['model']} has no user and item vectors to export. "
                "MultiTAP, LightGCN, BPR and NGCF have."
            )
        return vectors

    @property
    def _serving(self) -> Serving:
        return self.contents.serving


def load_run(path: str | Path) -> Run:
    """Open the run folder `path`. One that is unfinished, damaged or too new raises `InputError`.

    Example:
        `load_run("runs/demo").result["test"]`
    """
    return Run(path)


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
