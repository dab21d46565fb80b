"""What the `cuda` fixture promises. On a GPU, these check the stand-in's rules against CUDA's."""

import copy
import threading

import pytest
import torch

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cuda")]
WAITS = {
    "item": lambda x: x.sum().item(),
    "tolist": lambda x: x.tolist(),
    "branch": lambda x: bool(x[0]),
    "mask": lambda x: x[x > 0],
    "download": lambda x: x.cpu(),
    "upload": lambda x: x.copy_(torch.ones(4)),
    "constant": lambda x: torch.tensor([1.0], device=x.device),
}


@pytest.fixture
def forbid_waits():
    yield lambda: torch.cuda.set_sync_debug_mode("error")
    torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("inference", [False, True])
def test_results_stay_on_the_device_of_their_inputs(inference):
    with torch.inference_mode(inference):
        x = torch.ones(2, 3, device="cuda")
        results = x + 1, x.T.reshape(-1), x.half(), x.new_zeros(2), x * torch.tensor(2.0)
        assert {result.device for result in results} == {torch.device("cuda", 0)}
        assert (copy.deepcopy(x).is_cuda, x.cpu().is_cpu) == (True, True)
        with pytest.raises(RuntimeError, match="same device"):
            x + torch.ones(3)
        with pytest.raises(TypeError, match="numpy"):
            x.numpy()


@pytest.mark.parametrize("name", WAITS)
def test_a_wait_for_the_gpu_can_be_forbidden(name, forbid_waits):
    x = torch.ones(4, device="cuda")
    forbid_waits()
    with pytest.raises(RuntimeError, match="synchronizing"):
        WAITS[name](x)


def test_a_thread_uploads_pinned_memory_on_a_side_stream_with_no_wait(forbid_waits):
    host, side, uploads = torch.empty(4, pin_memory=True).fill_(2), torch.cuda.Stream(), []
    assert (host.is_pinned(), host[1:].is_pinned(), host.clone().is_pinned()) == (True, True, False)

    def upload():
        with torch.cuda.stream(side):
            uploads.append((host.to("cuda", non_blocking=True), side.record_event()))

    forbid_waits()
    (uploader := threading.Thread(target=upload)).start()
    uploader.join()
    ((uploaded, event),) = uploads
    torch.cuda.current_stream().wait_event(event)
    uploaded.record_stream(torch.cuda.current_stream())
    torch.cuda.set_sync_debug_mode("default")
    assert (uploaded.is_cuda, uploaded.tolist()) == (True, [2] * 4)


def test_a_graph_keeps_addresses_and_python_values_and_draws_anew():
    total, step, factor = torch.zeros(2, device="cuda"), torch.ones(2, device="cuda"), 2
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total += factor * step
        noise = torch.rand(2, device="cuda")
    assert total.tolist() == [0, 0]
    graph.replay()
    first, factor = noise.clone(), 100
    step.fill_(3)
    graph.replay()
    assert total.tolist() == [8, 8]
    assert not torch.equal(noise, first)


def test_a_derivative_in_python_sees_the_device():
    seen = []

    class Watched(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            seen.append(grad.is_cuda)
            return grad + torch.ones(2, device=grad.device)

    x = torch.ones(2, device="cuda", requires_grad=True)
    Watched.apply(x).sum().backward()
    assert (seen, x.grad.is_cuda, x.grad.tolist()) == ([True], True, [2, 2])
