"""`Fit.update`: a merge of logs, and then a few steps from where the fit stands, or a refit."""

import math
from dataclasses import replace

import pandas as pd
import scipy.sparse as sp

from probrec.api.code import Code
from probrec.api.later_rows import LaterRows, context_columns, read_later
from probrec.api.local_updates import after_local_steps, with_changed_arrays
from probrec.api.migrations import was_added_in_1
from probrec.api.new_items import add_items
from probrec.data.arrays import merged_arrays
from probrec.data.context import is_derived
from probrec.data.feedback import capped, feedback_of_name, likings
from probrec.data.interactions import Interactions
from probrec.data.io.batches import Batch
from probrec.data.io.side_tables import SideTables
from probrec.data.labels import merged_tables
from probrec.data.notes import tally
from probrec.data.titles import merged_titles
from probrec.errors import InputError
from probrec.memory import refusing_out_of_memory
from probrec.serving.abilities import QUICK_UPDATES, Change
from probrec.serving.fitted import Fitted, popularity_of
from probrec.serving.training import Settings, Training
from probrec.sparse.csr import as_ones

NOTHING_NEW = "nothing new"
_UPDATED = "updated with"
_CAPPED = "counts capped"
_MAX_UPDATED_SHARE = 0.25  # of all pairs. Past it the old factors no longer describe the data

LabelTables = dict[str, pd.DataFrame]  # under "item" the features, and under "user" the attributes


@refusing_out_of_memory("The update")
def update(
    fitted: Fitted, code: Code, rows: object, refit: bool | None, reading: Settings
) -> tuple[Fitted, Code]:
    batch, tables = _read(fitted, rows, reading)
    if was_added_in_1(batch, fitted.training.batches):
        return _with_note(fitted, f"{NOTHING_NEW}, as the model was updated with these very rows"), code

    data = _merged_rows(fitted, batch).with_side_tables(SideTables(tables.items, tables.titles))
    labels = _merged_labels(fitted, tables)
    given_arrays = rows.arrays if isinstance(rows, Interactions) else {}
    used_arrays = {key: array for key, array in given_arrays.items() if key in fitted.arrays}
    data = replace(data, arrays=merged_arrays(fitted.arrays, used_arrays))
    added = len(data.log) - len(fitted.log)
    remarks = _remarks(fitted, data, batch, tables)
    remarks += [
        f"the {key.kind} array {key.name!r} is unused" for key in given_arrays if key not in used_arrays
    ]
    if not (added or refit or _has_other_side_data(fitted, data, labels)):
        return _with_note(fitted, ", ".join([NOTHING_NEW, *remarks])), code

    new_users = data.n_users - len(fitted.users)
    new_items = data.n_items - len(fitted.items)
    note = f"{_UPDATED} {added:,} rows, {new_users:,} new users and {new_items:,} new items"
    updated = None if refit else _quickly_updated(fitted, code, data, labels, is_forced=refit is False)
    if updated is None:
        data = data.with_side_tables(SideTables(features=labels.get("item"), attributes=labels.get("user")))
        refitted, code = code.refit(fitted, data)
        updated = refitted.with_training(batches=fitted.training.batches, subclass=fitted.training.subclass)
        note += ", by a refit"
    remarks += data.describe_cap(updated.training.bulk)
    return _with_note(updated, ", ".join([note, *remarks])), code


def _read(fitted: Fitted, rows: object, given: Settings) -> LaterRows:
    reading = fitted.training.reading
    is_rated = fitted.training.feedback == "ratings"
    options = {name: value for name, value in given.items() if value is not None}
    if options.get("feedback") not in (None, reading.feedback):
        raise InputError(f"This model's values are {reading.feedback}, and an update cannot change that.")
    if fitted.context is not None and not isinstance(rows, Interactions):
        is_by_position = any(isinstance(column, int) for column in reading.context or ())
        options.setdefault("context", reading.context if is_by_position else context_columns(fitted))

    needs_values = is_rated or (reading.has_values and not reading.is_binary)
    batch, tables = read_later(fitted, rows, options, needs_values)
    if is_rated and isinstance(rows, Interactions) and not rows.has_values:
        raise InputError("This model's values are ratings, and these rows have none.")
    takes_ratings = is_rated or reading.is_binary or feedback_of_name(reading.value) == "ratings"
    if feedback_of_name(batch.reading.value) == "ratings" and not takes_ratings:
        raise InputError(
            f"This model's values are counts, and the column {batch.reading.value!r} has ratings."
        )

    parts_of_time = [name for name in context_columns(fitted) if is_derived(name)]
    if parts_of_time and len(batch.log) and batch.log.context is None and batch.log.times is not None:
        batch = replace(batch, log=batch.log.with_parts_of_time(parts_of_time))
    return LaterRows(batch, tables)


def _merged_rows(fitted: Fitted, batch: Batch) -> Interactions:
    """The old rows and the new. An item keeps the title that it has."""
    old = fitted.training.reading
    new = batch.reading
    log, time_spelling = fitted.log.merged(batch.log, new.time_format, new.time_spelling)
    reading = replace(
        old,
        time=new.time if old.time is None else old.time,
        time_format=old.time_format or new.time_format,
        time_spelling=time_spelling,
        like_threshold=old.like_threshold if new.like_threshold is None else new.like_threshold,
    )
    data = Interactions.from_log(log, reading, (fitted.users, fitted.items))
    return replace(data, titles=merged_titles(data.items, fitted.titles, batch.titles))


def _merged_labels(fitted: Fitted, tables: SideTables) -> LabelTables:
    new = {"item": tables.features, "user": tables.attributes}
    merged = {side: merged_tables(fitted.side_tables.get(side), cells) for side, cells in new.items()}
    return {side: cells for side, cells in merged.items() if cells is not None}


def _remarks(fitted: Fitted, data: Interactions, batch: Batch, tables: SideTables) -> list[str]:
    skipped = len(fitted.log) + len(batch.log) - len(data.log)
    remarks = [*tally({"rows skipped, as the model holds them": skipped}), *batch.notes]
    if data.reading.feedback == "counts":
        remarks += data.log.describe_returns(len(fitted.log))
    remarks += tables.notes
    if batch.log.context is not None and fitted.context is None:
        remarks.append("the context is unused, as the model has none")
    lacks_times = fitted.log.times is None or fitted.log.times.hasnans
    if lacks_times and len(batch.log) and batch.log.times is not None:
        remarks.append("some of the model's rows have no times, so they are not known if they come again")
    return remarks


def _has_other_side_data(fitted: Fitted, data: Interactions, labels: LabelTables) -> bool:
    """Whether anything but the rows has changed."""
    old_titles = None if fitted.titles is None else fitted.titles.tolist()
    new_titles = None if data.titles is None else data.titles.tolist()
    if data.n_items != len(fitted.items) or old_titles != new_titles:
        return True
    if with_changed_arrays(fitted, data, "user").any() or with_changed_arrays(fitted, data, "item").any():
        return True
    if data.like_threshold != fitted.training.like_threshold or labels.keys() != fitted.side_tables.keys():
        return True
    return any(not labels[side].sort_index().equals(fitted.side_tables[side].sort_index()) for side in labels)


def _quickly_updated(
    fitted: Fitted, code: Code, data: Interactions, labels: LabelTables, is_forced: bool
) -> Fitted | None:
    """By the result's own update, or else by the model's local steps. None if a refit is due."""
    training = fitted.training
    has_own_update = QUICK_UPDATES.held_by(fitted.result)
    takes_local_steps = fitted.result.takes_local_steps and training.method != "nuts"
    if not (has_own_update or takes_local_steps) or fitted.context is not None:
        if is_forced:
            raise QUICK_UPDATES.refused(training.model)
        return None

    cap = _cap(data, training, may_keep_counts=not has_own_update)
    observed = data.matrix.copy()
    if data.feedback == "counts":
        observed.data = capped(observed.data, cap)
    learns_likings = data.feedback == "ratings" and not training.predicts_ratings
    evidence = likings(observed, data.like_threshold) if learns_likings else observed
    change = _change(fitted.evidence, evidence)
    updated_pairs = training.updated_pairs + change.changed.nnz
    if not is_forced and updated_pairs > _MAX_UPDATED_SHARE * evidence.nnz:
        return None

    if fitted.text is not None and data.n_items > len(fitted.items):  # new items start from their text
        titles = pd.Series("", data.items.ids) if data.titles is None else data.titles
        fitted = add_items(fitted, code, titles.iloc[len(fitted.items) :])
    updated = replace(
        fitted,
        users=data.users,
        items=data.items,
        observed=observed,
        training=replace(
            training,
            reading=data.reading,
            bulk=cap,
            like_threshold=data.like_threshold,
            learns_likings=learns_likings,
            updated_pairs=updated_pairs,
        ),
        titles=data.titles,
        stored_log=data.log,
        side_tables=labels,
        arrays=data.arrays,
        popularity=popularity_of(observed, data.like_threshold),
    )
    if has_own_update:
        return replace(updated, result=QUICK_UPDATES.of(fitted.result, training.model).update(change))
    try:
        return replace(updated, result=after_local_steps(fitted, updated, code, data, change))
    except InputError:  # such as a network with a weight for each item, which a refit can make anew
        if is_forced:
            raise
        return None


def _cap(data: Interactions, training: Training, may_keep_counts: bool) -> float:
    """A variant whose likelihood allows for bulk orders was fitted with no cap."""
    if data.feedback == "ratings":
        return math.inf
    if data.reading.is_binary:
        return 1.0
    keeps_counts = may_keep_counts and training.bulk == math.inf
    return training.options.get("bulk") or (math.inf if keeps_counts else data.bulk_limit)


def _change(before: sp.csr_array, merged: sp.csr_array) -> Change:
    old = before.copy()
    old.resize(merged.shape)
    changed = abs(merged - old) + abs(as_ones(merged) - as_ones(old))  # a new rating may be 0
    return Change(old, merged, sp.csr_array(changed))


def _with_note(fitted: Fitted, note: str) -> Fitted:
    """The note of the last update, which also gives the cap, replaces those of earlier ones."""
    outdated = (_UPDATED, NOTHING_NEW) if note.startswith(_UPDATED) else (NOTHING_NEW,)
    notes = [old for old in fitted.training.notes if not old.startswith(outdated)]
    if _CAPPED in note:
        notes = [old for old in notes if _CAPPED not in old]
    return fitted.with_training(notes=[*notes, note])
