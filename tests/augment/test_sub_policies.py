"""Policies of sub-policies, from lists and files."""

import json

import pytest
import torch

import uniaug_gpu as ua
from support.draws import blank, follows

POLICY = [[["rotate", 0.5, 12.0], ["Equalize", 1.0, None]], [["ShearX", 0.25, -0.25]]]


def drawn(policy, count=200):
    return [tuple(row) for row in policy.sample(blank(count)).tolist()]


def test_chains_are_uniform_and_entries_keep_their_probabilities():
    chances = {(("rotate", 12.0), ("equalize",)): 2, (("equalize",),): 2}
    chances |= {(("shear_x", -0.25),): 1, (): 3}
    follows(drawn(ua.SubPolicies(POLICY, seed=0), 20_000), chances)


@pytest.mark.parametrize(
    ("magnitudes", "entry", "expected"),
    [
        ("level", ("Rotate", 1, 0.75), {("rotate", 15.0), ("rotate", -15.0)}),
        ("level", ("Solarize", 1, 0.25), {("solarize", 64.0)}),
        ("level", ("Invert", 1, 0.3), {("invert",)}),
        ("bin", ("Rotate", 1, 9), {("rotate", 30.0), ("rotate", -30.0)}),
        ("bin", ("Posterize", 1, 9), {("posterize", 4.0)}),
    ],
)
def test_units(magnitudes, entry, expected):
    assert {op for (op,) in drawn(ua.SubPolicies([[entry]], magnitudes=magnitudes))} == expected


def test_a_new_policy_takes_effect_and_is_saved(engine):
    policy = ua.SubPolicies(POLICY, backend=engine.backend)
    images = torch.zeros(3, 1, 4, 4, dtype=torch.uint8, device=engine.device)
    assert not policy(images).any()
    policy.set_policy([[("invert", 1)]] * 3)
    assert (policy(images) == 255).all()
    restored = ua.SubPolicies(POLICY)
    restored.load_state_dict(policy.state_dict())
    assert set(drawn(restored)) == {(("invert",),)}


def test_a_version_1_state_opens():
    state = '{"version": 1, "magnitudes": "value", "policy": [[["color", 1.0, 0.5]]]}'
    policy = ua.SubPolicies(POLICY)
    policy.load_state_dict({"_extra_state": state})
    assert set(drawn(policy)) == {(("color", 0.5),)}


def test_a_refused_policy_leaves_the_old_one():
    policy = ua.SubPolicies([[("invert", 1)]])
    with pytest.raises(ValueError, match="num_ops=2"):
        policy.set_policy(POLICY)
    assert set(drawn(policy)) == {(("invert",),)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_a_windows_editor(tmp_path, encoding):
    path = tmp_path / "policy.json"
    path.write_text(json.dumps(POLICY, indent="\t"), encoding=encoding, newline="\r\n")
    assert drawn(ua.SubPolicies(path, seed=0)) == drawn(ua.SubPolicies(POLICY, seed=0))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('["Rotat", 1, 2]', "unknown op 'Rotat'"),
        ('["SolarizeAdd", 1, 2]', "cannot hold 'SolarizeAdd'; UniformAugment's ranges can"),
        ('["rotate", 1.5, 2]', "probability"),
        ('["rotate", "0.5", 2]', "probability must be a number"),
        ('["rotate", 1, NaN]', "magnitude"),
        ('["rotate", 1]', "magnitude must be a number"),
        ('["posterize", 1, 12]', "from 0 to 8"),
        ('[["rotate"], 1, 2]', "unknown op"),
        ('{"op": "rotate"}', "must be .op, probability, magnitude."),
    ],
)
def test_a_malformed_entry_is_named(tmp_path, entry, message):
    (tmp_path / "policy.json").write_text(f'[[], [["invert", 1, 0], {entry}]]')
    with pytest.raises(ValueError, match=rf"policy\.json: sub-policy 1, entry 1 .*{message}"):
        ua.SubPolicies(tmp_path / "policy.json")


@pytest.mark.parametrize(
    ("text", "message"), [("[[]\n[]]", "line 2"), ("{}", "list"), ("", "line 1")]
)
def test_a_file_that_is_no_policy(tmp_path, text, message):
    (tmp_path / "policy.json").write_text(text)
    with pytest.raises(ValueError, match=rf"policy\.json: .*{message}"):
        ua.SubPolicies(tmp_path / "policy.json")
