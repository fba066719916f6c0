import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from placelens.training.model import Head
from placelens.training.run_record import HeadConfig

BAG_SIZES = st.lists(st.integers(1, 12), min_size=1, max_size=6)


def make_random_head(pool, member_count=2, hidden_dim=5):
    config = HeadConfig(
        feature_dim=7,
        covariate_count=0,
        output_count=3,
        pool=pool,
        hidden_dim=hidden_dim,
        member_count=member_count,
    )
    head = Head(config)
    generator = torch.Generator().manual_seed(1)
    for weight in head.parameters():
        weight.data = torch.randn(weight.shape, generator=generator) / 2
    return head


def make_rows(sizes):
    return torch.randn(sum(sizes), 7, generator=torch.Generator().manual_seed(sum(sizes)))


def apply_head(head, rows, sizes):
    with torch.no_grad():
        return head(rows, torch.tensor(sizes), torch.zeros(len(sizes), 0))


def compute_reference_attention(head, bag, member):
    """Equation 9 of Ilse et al., one instance at a time in double precision."""
    v, u = (weight.double().T.chunk(2)[member] for weight in (head.attention.v, head.attention.u))
    w = head.attention.w.double()[member]
    scores = torch.stack([torch.exp(w @ (torch.tanh(v @ h) * (1 / (1 + torch.exp(-u @ h))))) for h in bag])
    return scores / scores.sum()


@given(BAG_SIZES)
def test_gated_pooling_and_its_gradient_match_the_paper(sizes):
    head = make_random_head("gated")
    rows = make_rows(sizes)
    pooled, weights = head.pool_bags(rows, torch.tensor(sizes))
    bags = rows.double().split(sizes)
    expected = [[compute_reference_attention(head, bag, member) for bag in bags] for member in range(2)]
    expected_pooled = torch.stack(
        [
            torch.stack([attention @ h for attention, h in zip(member_weights, bags, strict=True)])
            for member_weights in expected
        ]
    )
    np.testing.assert_allclose(
        weights.T.detach(),
        torch.stack([torch.cat(member_weights) for member_weights in expected]).detach(),
        atol=1e-5,
    )
    np.testing.assert_allclose(pooled.detach(), expected_pooled.detach(), atol=1e-5)
    (gradient,) = torch.autograd.grad(pooled.square().sum(), head.attention.u)
    (expected_gradient,) = torch.autograd.grad(expected_pooled.square().sum(), head.attention.u)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-4)


@pytest.mark.parametrize("pool", ["mean", "max", "gated"])
@given(sizes=BAG_SIZES)
def test_bag_output_is_independent_of_row_order_and_batch(pool, sizes):
    head = make_random_head(pool)
    rows = make_rows(sizes)
    batched_outputs, _ = apply_head(head, rows, sizes)
    single_outputs = torch.cat([apply_head(head, bag.flip(0), [len(bag)])[0] for bag in rows.split(sizes)])
    np.testing.assert_allclose(batched_outputs, single_outputs, atol=1e-4)


@pytest.mark.parametrize("pool", ["mean", "max"])
def test_mean_and_max_pooling_match_numpy(pool):
    rows = -make_rows([3, 1, 4]).sigmoid()  # all negative, so that padding with zeros would change the result
    pooled, _ = make_random_head(pool).pool_bags(rows, torch.tensor([3, 1, 4]))
    np.testing.assert_allclose(
        pooled, [getattr(np, pool)(bag.numpy(), 0) for bag in rows.split([3, 1, 4])], 1e-6
    )


def test_attention_is_finite_for_large_scores_and_bags():
    head = make_random_head("gated")
    head.attention.w.data *= 1_000
    outputs, weights = apply_head(head, make_rows([1, 10_000]), [1, 10_000])
    assert outputs.isfinite().all()
    assert [float(weights[0]), float(weights[1:].sum())] == pytest.approx([1, 1], abs=1e-4)
