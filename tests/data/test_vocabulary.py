"""Raw ids and their indices."""

import numpy as np
import pytest

import probrec as pr
from probrec.data.vocabulary import Vocabulary

USERS = Vocabulary(["ann", "17", "zoë"], "user")


@pytest.mark.parametrize("container", [list, tuple, np.array, iter])
def test_the_fast_and_the_slow_path_agree(container):
    assert USERS.indices(container(["zoë", "ann"])).tolist() == [2, 0]


def test_ids_match_by_spelling():
    assert USERS.match([17, "17.0", "zoe\u0308", "bob"]).tolist() == [1, 1, 2, -1]


def test_an_id_of_the_other_type_is_refused_with_a_hint():
    with pytest.raises(pr.InputError, match=r"Unknown user id 17\. Did you mean '17'\?"):
        USERS.indices(17)


def test_unknown_ids_are_counted_unless_all_are_unknown():
    with pytest.warns(pr.UnusedWarning, match="Left out 1 users in the list"):
        assert USERS.known(iter(["bob", "ann", "bob"]), "in the list").tolist() == [-1, 0, -1]
    with pytest.raises(pr.InputError, match="Unknown user id 'bob'"):
        USERS.known(["bob"], "in the list")


@pytest.mark.parametrize(
    ("new", "expected"),
    [(["2", "3"], [1, 2, 3]), (["03"], ["1", "2", "03"]), (["9" * 19], ["1", "2", "9" * 19])],
)
def test_integers_become_text_only_when_a_new_id_needs_it(new, expected):
    extended = Vocabulary([1, 2], "item").extended(Vocabulary(new, "item").ids)
    assert extended.ids.tolist() == expected
