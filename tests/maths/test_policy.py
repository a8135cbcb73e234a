import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from adspark.maths import policy, tokens
from adspark.serving.encoding import Encoding
from adspark.serving.features import SEED, Features

ONE_SET = np.zeros(1, int)


def test_softmax_of_the_winners_scores_is_finite():
    chances = policy.softmax(np.array([850100.0, 850085.0, 0.0]), ONE_SET)
    np.testing.assert_allclose(chances, [1 / (1 + np.exp(-15)), 1 / (1 + np.exp(15)), 0])


def test_every_tied_best_of_a_set_gets_the_bonus():
    scores = policy.scores(np.array([0.2, 0.1, 0.2, 0.1]), np.array([0, 3]), scale=10, bonus=5)
    np.testing.assert_allclose(scores, [7, 1, 7, 6])


def hash_rows(texts, encoding, numeric=False, limit=1000):
    data = [text.encode() for text in texts]
    return tokens.hash_rows(
        np.frombuffer(b"".join(data), np.uint8).copy(),
        np.cumsum([0, *map(len, data)]),
        np.zeros((len(texts), 0), np.int32),
        np.ones(len(texts), bool),
        np.array(list(encoding.dropped), np.uint64),
        encoding.binary,
        numeric,
        np.uint64(SEED),
        np.uint64(2**encoding.columns.bits - 1),
        limit,
    )


token_texts = st.one_of(
    st.text(max_size=150).filter(lambda text: "\u00a0" not in text), st.text("01a: \té", max_size=700)
)


@given(st.lists(token_texts, min_size=1, max_size=5), st.booleans())
def test_the_compiled_tokeniser_equals_the_xxhash_package(texts, binary):
    encoding = Encoding(Features(), "features", binary, ("0", "1"))
    buckets, offsets, _ = hash_rows(texts, encoding)
    assert [part.tolist() for part in np.split(buckets, offsets[1:-1])] == [sorted(encoding.describe(t)) for t in texts]


@given(st.text("019:.-e/", min_size=1, max_size=6))
def test_a_token_is_numeric_if_a_regular_expression_says_so(token):
    state = hash_rows([token], Encoding(Features(), "features", True, ()), numeric=True)[2][0]
    assert (state == tokens.SOUND) == bool(re.fullmatch(r"\d+:-?(\d+\.?\d*|\.\d+)(e-?\d+)?", token))


def test_malformed_and_excessive_tokens_are_flagged():
    texts = ["1:2 30:-1.5e3 ", "", "1", "a:1", ":1", "1:", "1:x", "1:1:1", "1:1 2:1 3:1 4:1"]
    states = hash_rows(texts, Encoding(Features(), "features", True, ()), numeric=True, limit=3)[2]
    assert states.tolist() == [tokens.SOUND] * 2 + [tokens.MALFORMED] * 6 + [tokens.TOO_MANY]
