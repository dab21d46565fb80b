"""Seeds: repeatable, resumable, and different for each rank and worker."""

import copy
import io
import json

import pytest
import torch
from torch.utils.data import DataLoader

import uniaug_gpu as ua
from support.draws import blank
from support.images import mixed
from support.process import python


def test_one_seed_gives_the_same_bytes_on_both_back_ends(kernels):
    images = mixed(6)
    on_kernels, on_torch = (ua.UniformAugment(seed=7, backend=b) for b in ("triton", "torch"))
    for _ in range(2):
        assert torch.equal(on_kernels(images.to(kernels.device)).cpu(), on_torch(images))


def test_torchs_seed_repeats_a_run(engine):
    policy, images = ua.RandAugment(backend=engine.backend), blank(32).to(engine.device)
    runs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        runs.append([policy.sample(images).tolist() for _ in range(2)])
    assert runs[0] == runs[1] != runs[2]
    assert runs[0][0] != runs[0][1]


def test_a_seed_of_its_own_leaves_torchs_generator_alone():
    before = torch.get_rng_state()
    ua.UniformAugment(seed=0)(mixed(2))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_restored_state_dict_continues_the_sequence(engine):
    policy, images = ua.RandAugment(seed=5, backend=engine.backend), blank(32).to(engine.device)
    first, file = policy.sample(images).tolist(), io.BytesIO()
    torch.save(policy.state_dict(), file)
    restored = ua.RandAugment(seed=99)
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert restored.sample(blank(32)).tolist() == policy.sample(images).tolist() != first


def test_a_version_1_state_dict_gives_the_draws_that_it_always_gave():
    policy = ua.RandAugment(1, seed=0)
    policy.load_state_dict({"state": torch.tensor([7, 3])})
    assert [name for ((name, *_),) in policy.sample(blank(4)).tolist()] == [
        "equalize",
        "translate_x",
        "rotate",
        "brightness",
    ]


def test_a_seed_is_a_value_and_not_an_address(engine):
    first, second = (ua.RandAugment(seed=7, backend=engine.backend) for _ in range(2))
    images = blank(32).to(engine.device)
    assert first.sample(images).tolist() == second.sample(images).tolist()
    second.state[0] = 8
    assert first.sample(images).tolist() != second.sample(images).tolist()


def test_a_draw_does_not_depend_on_the_batchs_size():
    policy = ua.UniformAugment(seed=0)
    assert copy.deepcopy(policy).sample(blank(9)).tolist() == policy.sample(blank(99)).tolist()[:9]


def test_two_gloo_ranks_equal_one_of_twice_the_batch(tmp_path):
    python("tests/support/ranks.py", tmp_path)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    torch.manual_seed(0)
    for name, policy in (("seeded", ua.UniformAugment(seed=0)), ("unseeded", ua.UniformAugment())):
        for step in range(3):
            whole = policy(mixed(1).expand(128, -1, -1, -1)).sum((1, 2, 3)).tolist()
            assert ranks[0][name][step] != ranks[1][name][step]
            assert ranks[0][name][step] + ranks[1][name][step] == whole


class Draws(torch.utils.data.Dataset):
    def __init__(self, policy):
        self.policy = policy

    def __len__(self):
        return 4

    def __getitem__(self, _):
        return self.policy(mixed(1).expand(16, -1, -1, -1)).numpy().tobytes()


@pytest.mark.filterwarnings("ignore:.*(worker processes|multi-threaded)")
@pytest.mark.parametrize("seed", [None, 0])
def test_workers_and_epochs_differ_and_torchs_seed_repeats_them(seed):
    def run():
        torch.manual_seed(0)
        loader = DataLoader(Draws(ua.UniformAugment(seed=seed)), None, num_workers=2)
        return [*loader, *loader]

    drawn = run()
    assert len(set(drawn)) == 8
    assert run() == drawn
