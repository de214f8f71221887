import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from skautkc import autkc_score
from skautkc.losses import LOSS_NAMES, AUTKCLoss, MixedLoss, make_loss
from tests.losses.literal_losses import LITERAL, rival_leads, top_k_entropy_by_optimising

NOISELESS = {"noised_top_k_hinge": {"epsilon": 0.0}}
CASES = [
    *((name, NOISELESS.get(name, {})) for name in LOSS_NAMES),
    *((f"autkc_{name}", {"rivals_only": True}) for name in ("square", "exp", "logistic", "hinge")),
    ("autkc_sigmoid", {"temperature": 0.3}),
    ("cross_entropy", {"label_smoothing": 0.2}),
    ("smooth_top_k_hinge", {"temperature": 0.5, "margin": 2.0}),
    ("noised_top_k_hinge", {"epsilon": 0.0, "margin": 0.5}),
]
every_case = pytest.mark.parametrize(("name", "options"), CASES, ids=str)
every_name = pytest.mark.parametrize("name", LOSS_NAMES)


def random_batch(n_rows=12, n_classes=7, seed=0):
    generator = torch.Generator().manual_seed(seed)
    scores = 2 * torch.randn(n_rows, n_classes, generator=generator, dtype=torch.float64)
    return scores, torch.randint(n_classes, (n_rows,), generator=generator)


def row_losses(name, k, scores, target, **options):
    return make_loss(name, k, reduction="none", **options)(scores, target)


def value_and_gradient(criterion, scores, target):
    scores = scores.clone().requires_grad_()
    value = criterion(scores, target)
    value.sum().backward()
    return value.detach(), scores.grad


def literal_losses(name, k, scores, target, **options):
    rows = zip(scores.tolist(), target.tolist(), strict=True)
    return torch.tensor([LITERAL[name](s, y, k, **options) for s, y in rows], dtype=torch.float64)


def over_cases(losses, *args):
    """For hypothesis, whose examples cost more than a loss. A failure names the case."""
    return {f"{name} {options}": losses(name, *args, **options) for name, options in CASES}


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("autkc_square", {}, [0.931428, 2.111438, 2.407493]),
        ("autkc_square", {"rivals_only": True}, [0.586517, 2.073847, 2.407493]),
        ("autkc_exp", {}, [1.208871, 1.811992, 1.965333]),
        ("autkc_logistic", {}, [0.882109, 1.181404, 1.248797]),
        ("autkc_hinge", {}, [0.6, 2.6, 4.4]),
        ("autkc_sigmoid", {}, [0.246226, 0.742881, 0.903459]),
        ("cross_entropy", {}, [0.652029, 2.152029, 3.352029]),
        ("hinge", {}, [0.2, 2.5, 3.7]),
        ("top_k_hinge_v1", {}, [0.0, 1.7, 2.9]),
        ("top_k_hinge_v2", {}, [0.1, 2.1, 3.3]),
        ("top_k_hinge_v3", {}, [0.1, 2.1, 3.3]),
        ("top_k_hinge_v4", {}, [0.0, 2.1, 3.3]),
        ("top_k_hinge_v5", {}, [0.0, 1.0, 2.2]),
        ("truncated_entropy", {}, [0.385332, 1.415999, 2.615999]),
        ("top_k_entropy", {}, [0.652029, 2.137646, 3.348948]),
        ("smooth_top_k_hinge", {}, [1.108714, 1.825292, 2.449276]),
    ],
)
def test_reference_values(name, options, expected):
    scores = torch.tensor([[2.0, 1.2, 0.5, 0.1, -0.7, -1.5]] * 3)
    losses = row_losses(name, 2, scores, torch.tensor([0, 2, 4]), **options)
    assert losses.tolist() == pytest.approx(expected, abs=2e-6)


def test_hinges_2_3_and_4_differ():
    scores, target = torch.tensor([[2.0, 1.2, 0.5, 0.1, -0.7, -1.5]]), torch.tensor([1])
    values = [make_loss(f"top_k_hinge_v{n}", 4)(scores, target).item() for n in (2, 3, 4)]
    assert values == pytest.approx([0.5, 0.525, 0.275])


@settings(max_examples=15)
@given(n_classes=st.integers(2, 7), k=st.integers(1, 8), seed=st.integers(0, 99), tie=st.booleans())
def test_each_equals_its_literal_formula(n_classes, k, seed, tie):
    scores, target = random_batch(5, n_classes, seed)
    scores = scores.round() if tie else scores
    assert_close(
        over_cases(row_losses, k, scores, target),
        over_cases(literal_losses, min(k, n_classes - 1), scores, target),
    )


@pytest.mark.parametrize(("name", "options"), [c for c in CASES if "smooth_top" not in c[0]])
def test_equals_its_literal_formula_on_wide_rows(name, options):
    scores, target = random_batch(6, 200)
    expected = literal_losses(name, 5, scores, target, **options)
    assert_close(row_losses(name, 5, scores, target, **options), expected)


@pytest.mark.parametrize("name", ["autkc_square", "autkc_hinge", "top_k_hinge_v3"])
def test_classes_masked_with_minus_infinity_are_picked_only_once(name):
    scores, target = random_batch(6, 200)
    scores[:, 3:] = -math.inf
    target = target % 3
    assert_close(row_losses(name, 5, scores, target), literal_losses(name, 5, scores, target))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "transformed",
    [
        lambda loss, batch: torch.compile(loss, backend="eager", fullgraph=True),
        lambda loss, batch: torch.jit.trace(loss, batch),
        lambda loss, batch: lambda s, y: torch.vmap(loss)(s[:, None], y[:, None])[:, 0],
    ],
    ids=["compile", "trace", "vmap"],
)
def test_the_shortcuts_of_the_cpu_give_way_to_torchs_transforms(transformed):
    criterion = MixedLoss(AUTKCLoss(), 0.3, label_smoothing=0.1, reduction="none")
    other, batch = transformed(criterion, random_batch(6, 200, seed=1)), random_batch(6, 200)
    assert_close(value_and_gradient(other, *batch), value_and_gradient(criterion, *batch))


def test_a_row_of_nan_spoils_only_its_own_loss():
    scores, target = random_batch(3, 200)
    scores[1] = math.nan
    assert row_losses("autkc_square", 5, scores, target).isnan().tolist() == [False, True, False]


@pytest.mark.parametrize("k", [2, 4])
def test_top_k_entropy_is_the_maximum_that_defines_it(k):
    scores, target = random_batch(5, 6)
    rows = zip(scores.tolist(), target.tolist(), strict=True)
    expected = [top_k_entropy_by_optimising(s, y, k) for s, y in rows]
    losses = row_losses("top_k_entropy", k, scores, target)
    assert losses.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("n_classes", "k"), [(1000, 5), (1000, 40), (300, 299), (20_000, 150)])
def test_smooth_hinge_is_exact_when_the_sets_are_too_many_to_count_in_floats(n_classes, k):
    loss = make_loss("smooth_top_k_hinge", k)(torch.zeros(1, n_classes), torch.tensor([3]))
    assert loss.item() == pytest.approx(math.log1p(math.e * (n_classes - k) / k), rel=1e-4)


@every_case
def test_gradients(name, options):
    scores, target = random_batch(4, 6)
    criterion = make_loss(name, 3, **options)
    assert torch.autograd.gradcheck(lambda s: criterion(s, target), scores.requires_grad_())


@every_case
def test_invariances(name, options):
    scores, target = random_batch()
    losses = row_losses(name, 3, scores, target, **options)
    alone = [row_losses(name, 3, scores[[i]], target[[i]], **options) for i in range(len(target))]
    assert_close(torch.cat(alone), losses)
    shifted = scores + torch.arange(len(scores))[:, None]
    assert_close(row_losses(name, 3, shifted, target, **options), losses)
    order = torch.tensor([3, 0, 6, 1, 5, 2, 4])
    assert_close(row_losses(name, 3, scores[:, order], order.argsort()[target], **options), losses)


@every_name
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_finite_at_extremes_and_computed_in_float32(name, dtype):
    scores, target = random_batch(36)
    scores = (scores * torch.tensor([0.0, 1.0, 1e4]).repeat(12)[:, None]).to(dtype).requires_grad_()
    loss = make_loss(name, 3)(scores, target)
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite()
    assert scores.grad.isfinite().all()


@every_case
def test_reductions(name, options):
    scores, target = random_batch()
    losses = row_losses(name, 3, scores, target, **options)
    assert_close(make_loss(name, 3, **options)(scores, target.int()), losses.mean())
    assert_close(make_loss(name, 3, reduction="sum", **options)(scores, target), losses.sum())


@every_name
def test_makes_no_tensor_off_the_input_device(name):
    scores = torch.empty(4, 200, device="meta", requires_grad=True)
    criterion = MixedLoss(make_loss(name, 3), 0.1, label_smoothing=0.1, ignore_index=-100)
    # A meta tensor has no values, so anything that would make a GPU wait fails here too.
    loss = criterion.to("meta")(scores, torch.empty(4, dtype=torch.long, device="meta"))
    loss.backward()
    assert loss.is_meta
    assert scores.grad.shape == scores.shape


@pytest.mark.gpu
@every_case
def test_gpu_agrees_with_cpu(name, options):
    scores, target = random_batch(64, 200)
    on_cpu, on_gpu = scores.clone().requires_grad_(), scores.cuda().requires_grad_()
    losses = [make_loss(name, 5, **options)(s, target.to(s.device)) for s in (on_cpu, on_gpu)]
    for loss in losses:
        loss.backward()
    assert_close(losses[1].cpu(), losses[0])
    assert_close(on_gpu.grad.cpu(), on_cpu.grad)


@every_name
def test_never_sorts(name):
    called = []

    class Recorder(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            called.append(func.__name__)
            return func(*args, **kwargs or {})

    with Recorder():
        make_loss(name, 3)(*random_batch())
    assert "gather" in called
    assert not [function for function in called if "sort" in function]


@every_name
def test_trains_in_a_plain_torch_loop(name, blobs):
    X, y = torch.tensor(blobs[0]), torch.tensor(blobs[1])
    weight = torch.zeros(8, 6, dtype=torch.float64, requires_grad=True)
    optimizer, criterion = torch.optim.Adam([weight], lr=0.1), make_loss(name, 2)
    for _ in range(15):
        optimizer.zero_grad()
        criterion(X @ weight, y).backward()
        optimizer.step()
    assert autkc_score(y, X @ weight, k=2) > 0.8


@pytest.mark.parametrize(
    ("name", "same_as"),
    [
        *((f"top_k_hinge_v{n}", "hinge") for n in (1, 2, 3, 4)),
        ("truncated_entropy", "cross_entropy"),
        ("top_k_entropy", "cross_entropy"),
    ],
)
def test_at_k_1(name, same_as):
    assert_close(row_losses(name, 1, *random_batch()), row_losses(same_as, 1, *random_batch()))


def test_limits_of_the_smoothed_losses():
    scores, target = random_batch()
    noised = row_losses("noised_top_k_hinge", 3, scores, target, epsilon=1e-6)
    assert_close(noised, row_losses("top_k_hinge_v5", 3, scores, target), atol=1e-4, rtol=0)
    smooth = row_losses("smooth_top_k_hinge", 3, scores, target, temperature=1e-6)
    rows = zip(scores.tolist(), target.tolist(), strict=True)
    assert smooth.tolist() == pytest.approx([max(0, 1 + rival_leads(*r)[2] / 3) for r in rows])
    sigmoid = make_loss("autkc_sigmoid", 3, temperature=1e-6)(scores, target)
    assert sigmoid.item() == pytest.approx(1 - autkc_score(target, scores, k=3, labels=range(7)))


def test_noised_hinge_averages_order_statistics_drawn_from_its_generator():
    scores, target = random_batch()
    margins = np.linspace(0.5, 2, 7)

    def losses(scores):
        generator = torch.Generator().manual_seed(1)
        options = {"epsilon": 0.7, "margin": margins, "n_draws": 4, "generator": generator}
        return row_losses("noised_top_k_hinge", 2, scores, target, **options)

    noise = scores.new_empty(12, 4, 7).normal_(generator=torch.Generator().manual_seed(1))
    third = (scores[:, None] + 0.7 * noise).sort(descending=True).values[..., 2].mean(1)
    expected = (torch.tensor(margins)[target] + third - scores[range(12), target]).relu()
    assert_close(losses(scores), expected)
    assert torch.autograd.gradcheck(losses, scores.requires_grad_())


@every_name
def test_pickles_under_a_public_name(name):
    criterion = make_loss(name, 3, **NOISELESS.get(name, {}))
    data = pickle.dumps(criterion)
    assert b"skautkc.losses._" not in data
    assert pickle.loads(data)(*random_batch()) == criterion(*random_batch())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("autkc", {}, "one of 'autkc_square'"),
        ("autkc_exp", {"k": 0}, "k must be an integer"),
        ("hinge", {"k": 2.5}, "k must be an integer"),
        ("autkc_exp", {"temperature": 1}, "no option 'temperature'; it has rivals_only"),
        ("autkc_exp", {"surrogate": "hinge"}, "no option 'surrogate'"),
        ("autkc_exp", {"reduction": "avg"}, "reduction"),
        ("autkc_sigmoid", {"temperature": 0}, "temperature must be a finite number above 0"),
        ("noised_top_k_hinge", {"margin": [1, -1]}, "margin"),
        ("noised_top_k_hinge", {"margin": {"a": -1}}, "margin of 'a'"),
        ("hinge", {"ignore_index": 0.5}, "ignore_index"),
    ],
)
def test_bad_options(name, options, message):
    with pytest.raises(ValueError, match=message):
        make_loss(name, **options)


def test_bad_batches():
    scores, target = random_batch()
    with pytest.raises(ValueError, match="shape"):
        AUTKCLoss()(scores, target[:, None])
    with pytest.raises(ValueError, match="class indices"):
        AUTKCLoss()(scores, target.float())
    with pytest.raises(ValueError, match="margin has 2 values"):
        make_loss("noised_top_k_hinge", margin=[1, 2])(scores, target)


def test_soft_targets_are_refused_with_advice():
    scores, _ = random_batch()
    with pytest.raises(ValueError, match=r"soft.*argmax"):
        AUTKCLoss()(scores, scores.softmax(1))


@every_name
@pytest.mark.parametrize("index", [-100, -1, 200])
def test_an_index_that_is_no_class_is_refused_with_advice(name, index):
    with pytest.raises(ValueError, match=f"from 0 to 199.*ignore_index={index}"):
        make_loss(name)(torch.zeros(2, 200), torch.tensor([0, index]))


@every_case
@pytest.mark.parametrize("index", [-100, 0, 255])
def test_ignored_rows_are_as_if_absent(name, options, index):
    scores, target = random_batch()
    target[::3] = index
    kept = target != index
    scores[~kept] = math.nan
    for reduction in ("mean", "sum", "none"):
        ignoring = make_loss(name, 3, reduction=reduction, ignore_index=index, **options)
        plain = make_loss(name, 3, reduction=reduction, **options)
        value, gradient = value_and_gradient(ignoring, scores, target)
        expected, expected_gradient = value_and_gradient(plain, scores[kept], target[kept])
        assert_close(value[kept] if value.ndim else value, expected)
        assert_close(value.sum(), expected.sum())
        assert_close(gradient[kept], expected_gradient)
        assert not gradient[~kept].any()


def test_a_batch_of_ignored_rows_has_no_loss():
    value, gradient = value_and_gradient(
        AUTKCLoss(ignore_index=-1), torch.ones(2, 3), torch.tensor([-1, -1])
    )
    assert value == 0
    assert not gradient.any()


@every_name
def test_options_that_are_off_leave_no_trace_for_a_checkpoints_name(name):
    criterion = make_loss(name)
    assert criterion.ignore_index is None
    assert not {"ignore_index", "margin_by_label"} & set(vars(criterion))


@settings(max_examples=10)
@given(n_unmasked=st.integers(1, 6), k=st.integers(1, 7), n_classes=st.sampled_from([7, 200]))
@example(n_unmasked=3, k=4, n_classes=6)
def test_minus_infinity_is_a_very_low_score(n_unmasked, k, n_classes):
    scores, target = random_batch(4, n_classes)
    masked = torch.arange(n_classes) >= n_unmasked

    def masked_with(name, score, label_smoothing=0, **options):  # smoothing has its own test
        criterion, rows = make_loss(name, k, reduction="none", **options), scores.float()
        return value_and_gradient(criterion, rows.masked_fill(masked, score), target % n_unmasked)

    low, *lower = (
        over_cases(masked_with, s) for s in (-1e9, torch.finfo(torch.float32).min, -math.inf)
    )
    assert_close(lower, [low, low])


def test_masked_classes_get_no_share_of_the_smoothing():
    scores, target = random_batch(4, 3)
    padded = torch.nn.functional.pad(scores, (0, 2), value=-math.inf)
    criterion = make_loss("cross_entropy", label_smoothing=0.1)
    value, gradient = value_and_gradient(criterion, padded, target)
    assert_close((value, gradient[:, :3]), value_and_gradient(criterion, scores, target))
    assert not gradient[:, 3:].any()


def test_a_mask_in_one_row_changes_no_bit_of_the_others():
    scores, target = random_batch()
    criterion = make_loss("cross_entropy", label_smoothing=0.1, reduction="none")
    before = value_and_gradient(criterion, scores, target)
    scores[0, target[0] - 1] = -math.inf
    for old, new in zip(before, value_and_gradient(criterion, scores, target), strict=True):
        assert torch.equal(old[1:], new[1:])


def test_margins_by_label():
    scores, target = random_batch(12, 3)

    def noised(margin):
        return make_loss("noised_top_k_hinge", 1, epsilon=0, margin=margin, reduction="none")

    expected = noised([3, 1, 0.5])(scores, target)
    assert_close(noised({2: 0.5, 0: 3, 7: 2})(scores, target), expected)
    by_name = noised({"owl": 0.5, "absent": 2, "ant": 3})
    by_name.set_classes(np.array(["ant", "bee", "owl"]))
    assert_close(by_name(scores, target), expected)
    with pytest.raises(ValueError, match="same type"):
        by_name.set_classes([0, 1, 2])
