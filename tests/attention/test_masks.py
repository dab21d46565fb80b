"""Mask builders, and what a prepared mask does as an object."""

import copy
import itertools
import pickle

import pytest
import torch

import uniaug_gpu as ua


def keys_of(mask, query):
    return mask.allowed[0, 0, query].nonzero().flatten().tolist()


@pytest.mark.parametrize("grid", [(1, 1), (4, 4), (3, 5), (6, 1)])
@pytest.mark.parametrize(("radius", "stride"), [(0, 1), (1, 2), (2, 3), (9, 9)])
@pytest.mark.parametrize("class_token", [False, True])
def test_builders_follow_their_rules(grid, radius, stride, class_token):
    rules = {
        "global": lambda down, across: True,
        "local": lambda down, across: max(abs(down), abs(across)) <= radius,
        "sparse": lambda down, across: down % stride == 0 and across % stride == 0,
    }
    places = [None] * class_token + list(itertools.product(*map(range, grid)))
    expected = [
        [[not (a and b) or rule(a[0] - b[0], a[1] - b[1]) for b in places] for a in places]
        for rule in rules.values()
    ]
    mask = ua.AttentionMask.for_grid(
        grid, list(rules), radius=radius, stride=stride, class_token=class_token
    )
    assert mask.allowed[0].tolist() == expected


def test_a_window_is_cut_at_the_border_and_does_not_wrap():
    mask = ua.AttentionMask.for_grid((3, 4), "local")
    assert keys_of(mask, 0) == list(range(13))
    assert keys_of(mask, 4) == [0, 3, 4, 7, 8]


def test_a_band_starves_the_class_token():
    mask = ua.AttentionMask.for_grid(8, "band")
    assert [keys_of(mask, query) for query in (0, 8, 64)] == [[0, 1], [7, 8, 9], [63, 64]]


def test_a_mask_keeps_its_own_copy():
    allowed = torch.eye(5, dtype=torch.bool)
    mask = ua.AttentionMask(allowed)
    allowed.fill_(True)
    mask.allowed.fill_(True)
    assert keys_of(mask, 3) == [3]


def test_prefix_tokens_are_linked_to_all():
    five = ua.AttentionMask.for_grid(4, "local", prefix_tokens=5).allowed[0, 0]
    none = ua.AttentionMask.for_grid(4, "local", class_token=False).allowed[0, 0]
    assert torch.equal(five, torch.nn.functional.pad(none, (5, 0, 5, 0), value=True))
    with pytest.raises(ValueError, match=r"class_token must be True or False.*prefix_tokens"):
        ua.AttentionMask.for_grid(4, "local", class_token=5)


def test_a_mask_follows_its_model_and_stays_out_of_checkpoints():
    model = torch.nn.ModuleDict({"mask": ua.AttentionMask.for_grid(2, "band")}).half()
    assert not model.state_dict()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert keys_of(twin.mask, 2) == [1, 2, 3]
    q = torch.empty(1, 1, 5, 16, device="meta")
    assert ua.masked_attention(q, q, q, model.to("meta").mask, backend="triton").is_meta


def test_a_pickle_does_not_depend_on_the_packed_form():
    assert b"_packed" not in pickle.dumps(ua.AttentionMask.for_grid(2, "local"))


def test_casting_or_emptying_a_model_leaves_its_mask_whole():
    mask, twin = (ua.AttentionMask.for_grid(9, "local") for _ in range(2))
    mask.type(torch.half).to_empty(device="cpu")
    torch.testing.assert_close(list(mask.buffers()), list(twin.buffers()))
    with pytest.raises(ValueError, match="meta device has no contents"):
        mask.to("meta").to_empty(device="cpu")


@pytest.mark.parametrize(
    ("allowed", "error", "message"),
    [
        (torch.zeros(4, 4), TypeError, "allowed must be bool.*float32"),
        ([[True]], TypeError, "allowed must be a bool tensor, not list"),
        (torch.ones(4, 4).long(), TypeError, r"int64. If 1 attends, pass `mask.bool\(\)`$"),
        (torch.ones(1, 0).bool(), ValueError, "allowed must broadcast.*1 and 0"),
        (torch.ones(1, 1, 1, 4, 4).bool(), ValueError, "allowed must have at most 4"),
    ],
)
def test_bad_masks(allowed, error, message):
    with pytest.raises(error, match=message):
        ua.AttentionMask(allowed)


@pytest.mark.parametrize(
    "change",
    [
        {"grid": 0},
        {"grid": (2, 2, 2)},
        {"grid": 2.5},
        {"kind": "dense"},
        {"kind": []},
        {"radius": -1},
        {"stride": 0},
        {"prefix_tokens": -1},
        {"prefix_tokens": True},
    ],
    ids=str,
)
def test_bad_builder_arguments(change):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(change))} must"):
        ua.AttentionMask.for_grid(**{"grid": 4, "kind": "local"} | change)
