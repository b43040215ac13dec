"""A run with newer data: the same weights and settings, and no training."""

import json
import logging
import math
import shutil
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from dataset_prep.additions import Additions, Opened, Tables, find_tables, read_additions
from dataset_prep.errors import InputError, in_words, suggest
from dataset_prep.llm.budget import spending
from dataset_prep.sources.placeholders import refuse_placeholders
from dataset_prep.split.protocol import MOST_KEPT_ROWS
from dataset_prep.store.files import fingerprint, locked
from recbole_multitap.config.settings import Settings
from recbole_multitap.data.additions import with_additions
from recbole_multitap.data.split import DomainSplit, Split
from recbole_multitap.data.titles import EncodedTitles, with_titles
from recbole_multitap.evaluation.serving import POPULAR, Serving
from recbole_multitap.models.base import Recommender, State
from recbole_multitap.models.frozen import Frozen
from recbole_multitap.models.registry import create_model
from recbole_multitap.runs.contents import FITTED, Contents, write_model, write_split
from recbole_multitap.runs.folder import RunFolder
from recbole_multitap.runtime.process_group import GROUP

log = logging.getLogger("multitap")

_DAY = 86_400
# One stray time would make all other events look old, and so end every trend.
LONGEST_GAP = 365 * _DAY


class UpdatedContents(Contents):
    """An update in memory. What it leaves unchanged is read from the `earlier` run's folder.

    Args:
        earlier: It is not changed.
        additions: By the name of each domain.
        settings: The run's, with any changes to how tables are read.
        as_of: The time of the update in seconds, if that is later than the last event.
    """

    def __init__(
        self,
        earlier: Contents,
        additions: Mapping[str, Additions],
        settings: Settings,
        as_of: float | None = None,
    ) -> None:
        # Not `earlier` itself, or a chain of updates would keep them all in memory.
        self._stored = stored = earlier.stored
        self.folder, self.settings, old = stored.folder, settings, earlier.split
        additions = {
            half.name: additions[half.name].spelt_as(half.users, _ids(half), settings.id_matching)
            for half in old.domains.values()
        }
        times = [last_time(earlier), *(a.interactions.timestamp.max() for a in additions.values())]
        moment = pd.Series([*times, as_of], dtype=float).max()
        # With no times at all, every launch and every end has passed.
        now = math.inf if math.isnan(moment) else moment
        self.split = with_additions(old, additions, settings.split.min_rating, now)
        _check(self.split, settings)
        self.model = self._updated_model(earlier)
        basis = Serving.of(self.model, self.split).basis
        users = {"basis": basis, "evaluated": self.split.evaluated}
        self.users = pd.DataFrame(users, self.split.target.users.rename("user_id"))
        self.summary = _summary(old, self, moment)
        values = settings.model_dump(mode="json", exclude=set(settings.training))
        self.record = stored.record | {"settings": values, "updated": self.summary}

    @property
    def stored(self) -> Contents:
        return self._stored

    @property
    def state(self) -> State:
        return self.model.state()

    def _updated_model(self, earlier: Contents) -> Recommender:
        model, data = create_model(self.settings), self.split.dataset
        self.titles = None
        if model.has_id_weights:
            return Frozen(self._stored.fitted_model).update(data)
        if known := earlier.titles:
            with TemporaryDirectory() as scratch, spending(self.settings.budget):
                # The run may have been moved away from its cache.
                has_cache = self.settings.cache_path.is_dir()
                changes = {} if has_cache else {"data_path": Path(scratch)}
                settings = self.settings.model_copy(update=changes)
                encode = partial(with_titles, data, model.config.reads_titles, settings, known)
                data = GROUP.on_rank_zero(encode)
            self.titles = EncodedTitles.of(data, model.config.reads_titles)
        return model.load_weights(earlier.state).update(data)

    @cached_property
    def key(self) -> str:
        """Changes with the run that was trained, and with the data."""
        halves = self.split.domains.values()
        tables = [self.users, *(t for h in halves for t in (h.interactions, h.items, h.listed))]
        digests = [int(pd.util.hash_pandas_object(table).sum()) for table in tables]
        return fingerprint(self.record.get("trained_key", self.record["key"]), digests)

    def save(
        self, path: Path, result: dict[str, Any], overwrite: bool, inputs: Collection[Path]
    ) -> None:
        """Write it as the run folder `path`, with `result` as its result.json."""
        if path.resolve() == self.folder.resolve():
            raise InputError(f"{path} is the run to update, which stays. Choose another folder.")
        folder = RunFolder(path, inputs)
        with locked(path / ".lock"):
            if folder.needs_training(self.key, overwrite):
                with folder.staging() as staged:
                    folder.publish(staged, self._write(staged), result)
            folder.tidy()
            # From here on, the earlier folder may be deleted.
            self.folder, self.record = path, json.loads(folder.record.read_bytes())
            del self.record["checksum"]
            self._stored = Contents(path, self.record)

    def _write(self, staged: Path) -> dict[str, Any]:
        stored, written_anew = self._stored, ("format_version", "release", "files")
        record = {name: value for name, value in self.record.items() if name not in written_anew}
        record |= {"trained_key": record.get("trained_key", record["key"]), "key": self.key}
        record |= write_split(staged, self.split, self.users.basis.to_numpy())
        if not isinstance(self.model, Frozen):
            return record | write_model(staged, self.model)
        for name in stored.model_files:
            shutil.copyfile(stored.folder / name, staged / name)
        return record | write_split(staged, stored.fitted, prefix=FITTED)


def read_update(
    contents: Contents,
    settings: Settings,
    tables: Mapping[str, Mapping[str, Tables] | None],
    as_of: float | None,
) -> tuple[dict[str, Additions], list[Path]]:
    """What is new in each domain of a run, and the files that it came from.

    Args:
        contents: The run's.
        settings: They say how its own tables were read.
        tables: The `interactions` and the `items`, each by the name of a domain.
        as_of: As for `UpdatedContents`. It vouches for any time before it.
    """
    names = [domain.dataset for domain in settings.domains]
    for kind, by_name in tables.items():
        if not isinstance(by_name, Mapping | None):
            raise InputError(f"Give the {kind} by domain, as in {{'{names[-1]}': table}}.")
        for name in set(by_name or ()) - set(names):
            raise InputError(
                f"The run has no domain '{name}'.{suggest(str(name), names)} Its domains are "
                f"{in_words(names)}."
            )
    additions, files = {}, []
    for domain in settings.domains:
        name, half = domain.dataset, contents.split.domain(domain.dataset)
        events, items = (
            find_tables((tables[kind] or {}).get(name), f"the {kind} of {name}")
            for kind in ("interactions", "items")
        )
        files += [table for table in (*events, *items) if isinstance(table, Path)]
        has_times = bool(half.interactions.timestamp.notna().all())
        additions[name] = found = read_additions(
            domain, events, items, needs_times=has_times, day_first=half.day_first
        )
        latest = pd.Series([last_time(contents), as_of], dtype=float).max()
        refuse_future(found.interactions, events, latest, LONGEST_GAP)
    return _without_joint_tables(additions, settings), files


def _without_joint_tables(
    additions: Mapping[str, Additions], settings: Settings
) -> dict[str, Additions]:
    """One table of several domains' items cannot say whose an unsold one is."""
    own = (domain.dataset for domain in settings.domains if not domain.same_items)
    ids = {name: additions[name].listed.index.sort_values() for name in own}
    joint = {
        n: additions[n] for n in ids if len(ids[n]) and sum(map(ids[n].equals, ids.values())) > 1
    }
    return {**additions} | {
        n: replace(a, listed=a.listed[:0], described=a.listed) for n, a in joint.items()
    }


def refuse_future(
    events: pd.DataFrame, tables: Opened, latest: float, longest_gap: float = math.inf
) -> None:
    """Stop at an event that has not happened yet, or that follows a long silence.

    Args:
        events: With `user_id`, `item_id` and `timestamp`.
        tables: Where they were read.
        latest: The time up to which the run reaches, or NaN.
        longest_gap: In seconds.
    """
    later = events[events.timestamp > latest].sort_values("timestamp")
    times = later.timestamp.to_numpy()
    # Made-up data may lie in the future as a whole. Two days allow for any zone.
    is_future = times > (time.time() + 2 * _DAY if latest <= time.time() else math.inf)
    is_far = is_future | (np.diff(times, prepend=latest) > longest_gap)
    if is_far.any():
        first = later.iloc[is_far.argmax()]
        raise InputError(
            f"{', '.join(map(str, tables))[:300]}: the event of user '{first.user_id}' and item "
            f"'{first.item_id}' is dated {_date(first.timestamp)}, far in the future of a run that "
            f"reaches {_date(latest)}. Correct its time."
            + " If it is right, give that date as --as_of."
            * (longest_gap < math.inf)
        )


def last_time(contents: Contents) -> float:
    """The time in seconds up to which a run reaches, or NaN if its data has no times."""
    halves = contents.split.domains.values()
    as_of = contents.record.get("updated", {}).get("seconds")
    return pd.Series([as_of, *(h.last_time for h in halves)], dtype=float).max()


def _date(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).replace("T", " ").removesuffix(" 00:00:00")


def _ids(half: DomainSplit) -> pd.Index:
    return half.items.index.append(half.listed.index).unique()


def _check(split: Split, settings: Settings) -> None:
    for domain in settings.domains:
        half = split.domain(domain.dataset)
        if len(half.interactions) > MOST_KEPT_ROWS:
            raise InputError(
                f"The run would hold {len(half.interactions):,} interactions of {half.name}, and "
                f"the limit is {MOST_KEPT_ROWS:,}. Train a new run on the recent ones."
            )
        if domain.interactions and domain.placeholder_users is None:
            users = pd.Series(half.users[half.interactions["user"]])
            refuse_placeholders(users, f"The updated interactions of {half.name}", half.name)
    if not split.dataset.candidates.any():
        raise InputError(
            f"No item of {split.target.name} would be left on offer. Check available_until."
        )


def _summary(old: Split, new: UpdatedContents, moment: float) -> dict[str, Any]:
    """What the update changed, as result.json holds it."""
    split, has_time = new.split, not math.isnan(moment)
    before, after = (half.items.index[half.items.candidate] for half in (old.target, split.target))
    scored = new.model.scored_items if isinstance(new.model, Frozen) else np.True_
    return {
        "as_of": _date(moment) if has_time else None,
        "seconds": float(moment) if has_time else None,
        "new_interactions": {
            half.name: len(split.domain(half.name).interactions) - len(half.interactions)
            for half in old.domains.values()
        },
        "new_users": len(split.target.users) - len(old.target.users),
        "new_candidates": int((before.get_indexer(after) < 0).sum()),
        "discontinued": int((after.get_indexer(before) < 0).sum()),
        "fallback": int((new.users.basis.iloc[1:] == POPULAR).sum()),
        "unscored": int((split.dataset.candidates & ~scored).sum()),
    }


def report_limits(contents: UpdatedContents) -> None:
    """Log what of an update does not reach the lists."""
    summary, target = contents.summary, contents.split.target
    if isinstance(model := contents.model, Frozen):
        done = (
            "New interactions, users and items are folded into its vectors where they meet trained "
            "ones"
            if model.reads_history
            else "New interactions only keep a user's own items out of their list"
        )
        log.warning(
            "%s keeps the weights that it was trained with. %s. It cannot list %d of the "
            "candidates, and %d users get the most popular items. Train it again to take in all.",
            *(model.settings.model, done, summary["unscored"], summary["fallback"]),
        )
    ends = target.items.available_until[target.items.candidate]
    if (passed := int((ends <= time.time()).sum())) and summary["as_of"]:
        log.warning(
            "%d items have an available_until after the run's time, %s, and so stay on offer. "
            "--as_of sets a later time.",
            *(passed, summary["as_of"]),
        )
