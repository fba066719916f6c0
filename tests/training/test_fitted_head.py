"""The NumPy head against the torch module that it mirrors."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import placelens
from placelens.training.fitted_head import FittedHead
from placelens.training.fold_heads import HeadWeights
from placelens.training.model import Head
from placelens.training.run_record import HeadConfig
from tests.training.synthetic_stores import make_blobs, put_embedded_rows

UPSTREAM_CONFIG = HeadConfig(feature_dim=7, covariate_count=0, output_count=2, hidden_dim=4, member_count=2)
CONFIGS = st.fixed_dictionaries(
    {
        "covariate_count": st.sampled_from([0, 2]),
        "output_count": st.sampled_from([1, 3]),
        "pool": st.sampled_from(["none", "mean", "max", "gated"]),
        "hidden_dim": st.sampled_from([0, 5]),
        "member_count": st.sampled_from([1, 3]),
        "standardise": st.booleans(),
        "is_blended": st.booleans(),
        "upstream": st.sampled_from([None, UPSTREAM_CONFIG]),
    }
).map(lambda fields: HeadConfig(feature_dim=7, attention_dim=6, **fields))


@settings(max_examples=150)
@given(CONFIGS, st.lists(st.sampled_from([1, 2, 3, 9, 1_100]), min_size=1, max_size=6))
def test_outputs_and_attention_equal_those_of_torch(config, sizes):
    rng = np.random.default_rng(len(sizes))
    sizes = np.ones(len(sizes), np.int64) if config.pool == "none" else np.array(sizes)
    head = Head(config)
    for values in head.state_dict().values():
        values.copy_(torch.tensor(rng.normal(size=values.shape)))
    features = rng.normal(0, 2, (sizes.sum(), 7)).astype(np.float32)
    covariates = rng.normal(size=(len(sizes), config.covariate_count)).astype(np.float32)
    features[::4, 2] = np.nan
    covariates[::2, :1] = np.nan
    with torch.no_grad():
        expected = head(*map(torch.tensor, (features, sizes, covariates)))
    actual = FittedHead(HeadWeights(config, head.state_dict())).compute_outputs(features, sizes, covariates)
    assert actual[0] == pytest.approx(expected[0].numpy(), rel=1e-3, abs=1e-3)
    assert actual[1] is None if expected[1] is None else np.allclose(actual[1], expected[1], atol=1e-5)


def test_applying_a_run_does_not_import_torch(store):
    labels, vectors = make_blobs()
    put_embedded_rows(store, vectors, y=labels)
    placelens.train(store, label="y", name="run", where="id < 'p000200'")
    script = (
        "import sys, placelens; store = placelens.open(sys.argv[1]); placelens.predict(store, 'run');"
        "placelens.review(store, 'run'); placelens.evaluate_run(store, 'run');"
        "placelens.forget(store, where=\"id = 'p000007'\"); print(sys.modules.keys() & {'torch', 'ray'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, store.uri], text=True) == "set()\n"
